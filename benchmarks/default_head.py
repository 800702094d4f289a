"""The default learner on real features: its accuracy, and whether what it says of itself is true.

    python -m benchmarks.default_head regimes DATA...    few, many and uneven photos
    python -m benchmarks.default_head photos FOLDER      bursts, copies, wrong labels, strangers
    python -m benchmarks.default_head whole DATA         all of a data set, on its test split

DATA is a folder of class folders, or the name of a data set. Figures are in percent.
"""

import sys
from collections.abc import Iterator
from statistics import fmean

import numpy as np

import kcl
from benchmarks.photo_features import Photos, data_set, learner_of_features
from kcl.learner.results import Report

PER_CLASS = 100
PRECISION = 0.95


def seeds(photos: Photos) -> range:
    """A class of one photo is as good as that photo, so few classes need many shuffles."""
    return range(max(100 // len(set(photos.labels)), 4))


def taught(photos: Photos, rows: np.ndarray, **options: str) -> tuple[kcl.Learner, Report]:
    learner = learner_of_features(**options)
    return learner, learner.learn(photos.data(rows))


def figures(photos: Photos, train: np.ndarray, test: np.ndarray) -> dict[str, float | None]:
    """Returns what a learner says of itself, beside what it does on unseen photos."""
    learner, report = taught(photos, train)
    if report.calibration_error is not None:
        learner.set_thresholds(precision=PRECISION)
    images, labels = photos.data(test)
    predictions = learner.predict(images)
    hits = 100.0 * (np.array([int(each.label) for each in predictions]) == labels)
    confident = np.array([bool(each.confident) for each in predictions])
    unknown = [100 * each.unknown for each in predictions if each.unknown is not None]
    reported, interval = report.after.accuracy, report.after.interval
    is_true = reported and (
        abs(reported - hits.mean()) <= 6 or interval[0] <= hits.mean() <= interval[1]
    )
    return {
        "accuracy": hits.mean(),
        "reported": reported,
        "true": None if reported is None else 100 * is_true,
        "confident": 100 * confident.mean() if confident.any() else None,
        "precision": hits[confident].mean() if confident.any() else None,
        "unknown": fmean(unknown) if unknown else None,
    }


def print_row(names: list[str], runs: list[dict[str, float | None]]) -> None:
    given = ([run[key] for run in runs if run[key] is not None] for key in runs[0])
    cells = [f"{fmean(values):.1f}" if values else "none" for values in given]
    print(f"| {' | '.join([*names, *cells])} |", flush=True)


def regimes(name: str) -> None:
    source = data_set(name).train
    size = min(np.bincount(source.labels).min(), PER_CLASS)
    photos = Photos.of(source, per_class=size)
    many = size * 7 // 10
    print("Photos a class; ridge; accuracy; reported; reported truly; confident; right; unknown")
    for sizes in [(1,), (5,), (20,), (many,), (many, 3), (many, 1)]:
        runs = []
        for seed in seeds(photos):
            rows = photos.shuffled(seed)
            train = np.concatenate(
                [each[: sizes[(c + seed) % len(sizes)]] for c, each in enumerate(rows)]
            )
            test = rows[:, many:].ravel()
            ridge, _ = taught(photos, train, method="ridge")
            runs.append(
                {"ridge": ridge.evaluate(photos.data(test)).accuracy} | figures(photos, train, test)
            )
        print_row([name.rpartition("/")[2], " and ".join(map(str, sizes))], runs)


def hard_photos(folder: str) -> None:
    photos = Photos.of(data_set(folder).train, per_class=60, copies=3)
    print(
        "Scenes a class, each thrice; accuracy; reported; reported truly; confident; right; unknown"
    )
    for scenes in (1, 2, 3, 30):
        shuffles = map(photos.shuffled, seeds(photos))
        runs = [
            figures(photos, photos.with_copies(rows[:, :scenes].ravel()), rows[:, 30:].ravel())
            for rows in shuffles
        ]
        print_row([str(scenes)], runs)
    for title, value in (*near_copies(photos), *wrong_labels(photos), *strangers(photos)):
        print(f"{title}: {value}")


def near_copies(photos: Photos) -> Iterator[tuple[str, object]]:
    separate = photos.shuffled(0).ravel()
    yield "Groups among separate photos", len(taught(photos, separate)[1].duplicates)
    rows = photos.with_copies(np.sort(separate))
    groups = [
        {int(name.split()[1]) for name in each} for each in taught(photos, rows)[1].duplicates
    ]
    count = len(separate)
    found = sum(row >= count and row % count in group for group in groups for row in group)
    yield "Planted copies found", f"{found} of {2 * count}"
    pure = sum(len({row % count for row in group}) == 1 for group in groups)
    yield "Groups that hold one photo's copies alone", f"{pure} of {len(groups)}"


def wrong_labels(photos: Photos) -> Iterator[tuple[str, object]]:
    found = []
    for seed in seeds(photos):
        rows = photos.shuffled(seed)
        label = seed % len(rows)
        rest = np.delete(rows, label, axis=0)
        planted = rest[0, :10] if seed % 2 else rest[:, :10].T.ravel()[:10]  # one class's, or all's
        images, labels = photos.data(np.arange(rows.size))
        labels[planted] = label
        first = learner_of_features().learn((images, labels)).suspects[:15]
        found.append(len({f"image {row}" for row in planted} & {each.image for each in first}))
    yield "Of ten wrong labels in one class, among the first fifteen suspects", found


def strangers(photos: Photos) -> Iterator[tuple[str, object]]:
    caught = []
    for seed in seeds(photos):
        *known, lone, strange = np.roll(photos.shuffled(seed), seed, axis=0)
        learner, _ = taught(photos, np.ravel(known))
        before = learner.predict(photos.data(strange)[0])
        learner.learn(photos.data(lone[:1]))
        after = learner.predict(photos.data(strange)[0])
        caught.append([100 * fmean(each.unknown for each in both) for both in (before, after)])
    yield "Strangers caught before and after a class of one photo", np.mean(caught, 0).round(1)


def whole(name: str) -> None:
    data = data_set(name)
    train, test = Photos.of(data.train), Photos.of(data.test)
    for options in ({"method": "ridge"}, {"random_layer": 0}, {}):
        learner = learner_of_features(**options)
        reported = learner.learn(train.data()).after.accuracy
        accuracy = learner.evaluate(test.data()).accuracy
        print(f"{options or 'the default'}: {accuracy:.2f}, reported as {reported:.2f}", flush=True)


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        {"regimes": regimes, "photos": hard_photos, "whole": whole}[sys.argv[1]](argument)
