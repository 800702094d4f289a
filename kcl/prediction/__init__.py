"""From images to labels, for `predict`, the server and the exports."""
