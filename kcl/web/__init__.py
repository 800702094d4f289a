"""The server and the review page. They need the `serve` extra."""
