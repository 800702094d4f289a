"""Three classes of photos, then two more without the first three's images, over five splits.

    python benchmarks/flowers.py FOLDER [--validation]

FOLDER holds five class folders. Each split trains on 45 photos a class and scores on 15 others;
with --validation it trains on 36 of those 45 and scores on the other 9.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

import kcl
from kcl.encoders.spec import EncoderSpec
from kcl.options.network import NetworkOptions
from kcl.pipelines.datasets.loading import load

BACKBONE = "hf://timm/resnet18.a1_in1k"
RESIZING: dict[str, Any] = {"interpolation": "bilinear", "resize": "crop"}
METHODS: dict[str, dict[str, Any]] = {
    "the default": {},
    "fecam, shared covariance": {"method": "fecam"},
    "fecam, covariance per class": {"method": "fecam", "covariance": "per_class"},
    "ccl_fp_plus": {"method": "ccl_fp_plus"},
    "napa_vq": {"method": "napa_vq"},
}


def lookup_backbone(features: np.ndarray) -> keras.Model:
    """Stands in for the frozen backbone, so that each photo passes through the real one just once.

    Photo i is a one-pixel image whose first two channels hold the digits of i in base 256.
    """
    pixels = keras.Input((1, 1, 3))
    rows = keras.ops.cast(keras.ops.round(256 * pixels[:, 0, 0, 0] + pixels[:, 0, 0, 1]), "int32")
    rows %= len(features)  # `merge` tries a backbone on images of its own
    return keras.Model(pixels, keras.layers.Embedding(*features.shape, weights=[features])(rows))


def photo_features(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    spec = EncoderSpec.of(NetworkOptions(BACKBONE, freeze_backbone=True, **RESIZING), None, None)
    source = load(folder, spec.request).train
    encoder = spec.build(source, seed=0)
    encoder.cache_features("shared")
    return encoder.embed_all(source), source.labels


def lookup_images(rows: np.ndarray) -> np.ndarray:
    return np.stack([rows // 256, rows % 256, 0 * rows], axis=1).astype(np.uint8)[:, None, None]


def nearest_mean(features: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    return np.linalg.norm(features[test, None] - features[train].mean(axis=1), axis=-1).argmin(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    features, labels = photo_features(arguments.folder)
    images = lookup_images(np.arange(len(labels)))
    backbone, unit = lookup_backbone(features), features / np.linalg.norm(features, axis=1)[:, None]

    def accuracy(updates: list[np.ndarray], test: np.ndarray, **options: Any) -> float:
        learner = kcl.Learner.create(backbone, input_range=(0, 255), **options)
        for index, rows in enumerate(updates):
            if index:
                with tempfile.TemporaryDirectory() as folder:
                    learner.save(folder)
                    learner = kcl.Learner.load(folder)
            learner.learn((images[rows], labels[rows]))
        return learner.evaluate((images[test], labels[test])).accuracy

    scores: dict[str, list[float]] = {}
    for seed in range(5):
        random = np.random.default_rng(seed)
        order = np.stack([random.permutation(np.flatnonzero(labels == c))[:60] for c in range(5)])
        train, test = (
            np.hsplit(order[:, :45], [36]) if arguments.validation else np.hsplit(order, [45])
        )
        test, updates = test.ravel(), [train[:3].ravel(), train[3:].ravel()]
        row = {
            name: 100 * np.mean(nearest_mean(values, train, test) == labels[test])
            for name, values in (("class means", features), ("class means, unit length", unit))
        }
        row |= {name: accuracy(updates, test, seed=seed, **own) for name, own in METHODS.items()}
        if not arguments.validation:
            row["the default, all five at once"] = accuracy([train.ravel()], test)
        for name, value in row.items():
            scores.setdefault(name, []).append(value)
        print(seed, np.round(list(row.values()), 1), flush=True)
    for name, values in scores.items():
        print(f"{name:32}{np.mean(values):6.1f} ± {np.std(values, ddof=1):.1f}")


if __name__ == "__main__":
    main()
