"""export_arrays.py DATASET PATH: kcl's copy of a data set as an .npz, for the peers."""

import sys

import numpy as np

from kcl.backend.startup import import_tensorflow_quietly


def export(dataset: str, path: str) -> None:
    import_tensorflow_quietly()
    from kcl.pipelines.datasets.loading import load_named
    from kcl.pipelines.images.image_format import FormatRequest

    data, arrays = load_named(dataset, FormatRequest()), {}
    for split, source in (("train", data.train), ("test", data.test)):
        arrays |= {f"x_{split}": source.read(np.arange(len(source))), f"y_{split}": source.labels}
    np.savez(path, **arrays)


if __name__ == "__main__":
    export(*sys.argv[1:])
