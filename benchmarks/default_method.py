"""Chooses a Learner's default on validation images, and then tests it.

    python -m benchmarks.default_method FLOWERS TINY_IMAGENET

FLOWERS holds five class folders of 60 photos. TINY_IMAGENET holds 20 classes of that set in its
official layout, with 100 training images each. The third set is 20 classes of CIFAR-100.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kcl
from benchmarks.flowers import BACKBONE, RESIZING, lookup_backbone, lookup_images, photo_features
from kcl.classifiers.class_means import RawClassMeans
from kcl.classifiers.covariance import Covariances
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.encoders.spec import EncoderSpec
from kcl.options.network import NetworkOptions
from kcl.pipelines.datasets.loading import load_named
from kcl.pipelines.sources import rank_among_equals

CANDIDATES: dict[str, Callable] = {
    "simplecil": lambda classes: RawClassMeans(classes, 512),
    "fecam": lambda classes: Covariances(classes, 512, shared=True, power=0.5),
    "ridge, plain": lambda classes: RidgeReadout(classes, 512, seed=0, balanced=False),
    "ridge, balanced": lambda classes: RidgeReadout(classes, 512, seed=0),
    "ridge, balanced, square roots": lambda classes: RidgeReadout(
        classes, 512, seed=0, square_roots=True
    ),
    "ranpac": lambda classes: RidgeReadout(classes, 512, seed=0, projection_width=1000),
}
FEW = 4


class Photos(NamedTuple):
    features: np.ndarray
    labels: np.ndarray

    def by_class(self, seed: int) -> np.ndarray:
        """A row of shuffled indices for each class."""
        random, classes = np.random.default_rng(seed), np.unique(self.labels)
        return np.stack([random.permutation(np.flatnonzero(self.labels == c)) for c in classes])


def at_128_pixels(name: str, splits: int) -> list[Photos]:
    spec = EncoderSpec.of(
        NetworkOptions(BACKBONE, freeze_backbone=True, image_size=128, **RESIZING), None, None
    )
    data = load_named(name, spec.request)
    encoder = spec.build(data.train, seed=0)
    encoder.cache_features("shared")
    sources = [
        each.take(np.flatnonzero((each.labels < 20) & (rank_among_equals(each.labels) < 100)))
        for each in (data.train, data.test)[:splits]
    ]
    return [Photos(encoder.embed_all(source), source.labels) for source in sources]


def settings(rows: np.ndarray) -> dict[str, np.ndarray]:
    uneven = [row[: FEW if label % 2 else None] for label, row in enumerate(rows)]
    return {"even": rows.ravel(), "few": rows[:, :FEW].ravel(), "uneven": np.concatenate(uneven)}


def validate(title: str, photos: Photos, training: int, validation: int) -> None:
    scores: dict[str, dict[str, list[float]]] = {name: {} for name in CANDIDATES}
    for seed in range(3):
        train, held_out, _ = np.hsplit(photos.by_class(seed), [training, training + validation])
        for setting, rows in settings(train).items():
            for name, make in CANDIDATES.items():
                classifier = make(len(train))
                classifier.include([(photos.features[rows], photos.labels[rows])])
                logits = classifier.class_logits(photos.features[held_out.ravel()])
                hits = np.argmax(logits, axis=1) == photos.labels[held_out.ravel()]
                scores[name].setdefault(setting, []).append(100 * hits.mean())
    for name, by_setting in scores.items():
        means = "  ".join(f"{key} {np.mean(values):.1f}" for key, values in by_setting.items())
        print(f"{title}, validation, {name}: {means}", flush=True)


def predictions(photos: Photos, rows: np.ndarray, test: np.ndarray, **options: Any) -> list:
    learner = kcl.Learner.create(lookup_backbone(photos.features), input_range=(0, 255), **options)
    learner.learn((lookup_images(rows), photos.labels[rows]))
    return learner.predict(lookup_images(test))


def accuracy(predicted: list, labels: np.ndarray) -> float:
    return 100 * float(np.mean([int(each.label) for each in predicted] == labels))


def test(flowers: Photos, tiny: Photos, tiny_test: Photos) -> None:
    both = Photos(*map(np.concatenate, zip(tiny, tiny_test, strict=True)))
    rows = len(tiny.labels) + np.arange(len(tiny_test.labels))
    figures: dict[str, list[float]] = {}
    for seed in range(5):
        row, (train, held_out) = {}, np.hsplit(flowers.by_class(seed), [45])
        for method in (None, "fecam"):
            predicted = predictions(flowers, train.ravel(), held_out.ravel(), method=method)
            row[f"flowers, {method or 'default'}"] = accuracy(
                predicted, flowers.labels[held_out.ravel()]
            )
            for setting, chosen in settings(tiny.by_class(seed)[:, :60]).items():
                predicted = predictions(both, chosen, rows, method=method)
                row[f"Tiny-ImageNet, {setting}, {method or 'default'}"] = accuracy(
                    predicted, tiny_test.labels
                )
        for name, value in row.items():
            figures.setdefault(name, []).append(value)
    for name, values in figures.items():
        print(f"test, {name}: {np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("tiny_imagenet")
    parser.add_argument("--only", choices=["validation", "test"])
    arguments = parser.parse_args()
    flowers = Photos(*photo_features(arguments.flowers))
    tiny, tiny_test = at_128_pixels(arguments.tiny_imagenet, splits=2)
    if arguments.only != "test":
        validate("flowers", flowers, 36, 9)
        validate("Tiny-ImageNet", tiny, 60, 40)
        validate("CIFAR-100", at_128_pixels("cifar100", splits=1)[0], 60, 40)
    if arguments.only != "validation":
        test(flowers, tiny, tiny_test)


if __name__ == "__main__":
    main()
