"""Whether a default learner's own figures hold on photos that it has not seen.

    python -m benchmarks.honest_scores FLOWERS TINY_IMAGENET [--backbone B]

Each class has 60 photos. Five shuffles teach 30 of them without validation data, and test on the
other 30. Each figure is printed as its mean, least and greatest value, in percent.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import kcl
from benchmarks.photo_features import Photos
from kcl.options.learner import DEFAULT_BACKBONE
from kcl.prediction.calibration import Calibration

PER_CLASS = 60
BATCH = 20

Figures = Iterator[tuple[str, float]]


def accuracies(photos: Photos, train: np.ndarray, test: np.ndarray) -> Figures:
    with_copies = np.concatenate([train + copy * len(photos.labels) // 3 for copy in range(3)])
    images, labels = photos.data(test)
    for setting, rows in (("", train), ("with near-copies: ", with_copies)):
        learner = photos.learner()
        reported = learner.learn(photos.data(rows)).after.accuracy
        learner.set_thresholds(precision=0.95)
        predictions = learner.predict(images)
        hits = np.array([int(each.label) for each in predictions]) == labels
        scores = np.array([each.score for each in predictions])
        confident = np.array([each.confident for each in predictions])
        yield f"{setting}reported accuracy", reported
        yield f"{setting}accuracy on unseen photos", 100 * hits.mean()
        yield f"{setting}reported less unseen", reported - 100 * hits.mean()
        yield f"{setting}calibration error", 100 * Calibration(1.0, scores, hits).error
        yield f"{setting}unknown", 100 * np.mean([each.unknown for each in predictions])
        yield f"{setting}right, of the confident", 100 * hits[confident].mean()
        yield f"{setting}confident", 100 * confident.mean()


def corrected(photos: Photos, train: np.ndarray, folder: Path) -> Iterator[tuple[str, kcl.Learner]]:
    """One learner, after each kind of correction in turn."""
    batch, other, first = np.split(train, [BATCH, 3 * BATCH])
    images, labels = photos.data(batch)
    learner = photos.learner()
    learner.learn(photos.data(first))
    learner.learn((images, (labels + 1) % (photos.labels.max() + 1)))
    learner.learn((images, labels))
    yield "labels taught again", learner
    for label in np.unique(labels):
        learner.relabel(images[labels == label], "wrong")
    for label in np.unique(labels):
        learner.relabel(images[labels == label], str(label))
    yield "relabel", learner
    learner.unlearn(images)
    yield "unlearn", learner
    novelties = [each.novelty for each in learner.predict(photos.data(other)[0])]
    learner.learn(photos.data(other[np.argsort(novelties)[-BATCH:]]))
    yield "the most novel photos taught", learner
    second = photos.learner()
    second.learn(photos.data(other))
    learner.merge(second)
    yield "merge", learner
    for row, (image, label) in enumerate(zip(*photos.data(train), strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{row}.png")
    learner.sync(folder)
    for row in range(BATCH):
        next(folder.glob(f"*/{row}.png")).unlink()
    learner.sync(folder)
    yield "sync", learner
    learner.rename("0", "zero")
    learner.forget("zero")
    yield "rename and forget", learner
    learner.merge_classes("1", into="2")
    yield "merge_classes", learner


def false_alarms(photos: Photos, train: np.ndarray, test: np.ndarray) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        for correction, learner in corrected(photos, train, Path(folder)):
            known = test if "0" in learner.class_names else test[photos.labels[test] > 0]
            predictions = learner.predict(photos.data(known)[0])
            yield f"unknown after {correction}", 100 * np.mean([p.unknown for p in predictions])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs=2)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    arguments = parser.parse_args()
    for folder in arguments.folders:
        photos = Photos.read(folder, arguments.backbone, per_class=PER_CLASS, copies=3)
        by_class = np.arange(len(photos.labels) // 3).reshape(-1, PER_CLASS)
        figures = defaultdict(list)
        for seed in range(5):
            random = np.random.default_rng(seed)
            train, test = np.hsplit(random.permuted(by_class, axis=1), 2)
            split = photos, random.permutation(train.ravel()), test.ravel()
            for name, value in (*accuracies(*split), *false_alarms(*split)):
                figures[name].append(value)
        print(folder.name)
        for name, values in figures.items():
            print(f"  {name:48}{np.mean(values):6.1f} ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
