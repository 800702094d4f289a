"""A default learner's accuracy and strangers caught, on each of these backbones.

    python -m benchmarks.backbones FLOWERS TINY_IMAGENET BACKBONE...

It teaches 30 photos of each class and tests on 30 others, with one shuffle. Of Tiny-ImageNet's 20
classes it teaches ten, and the other ten are the strangers.
"""

import sys
from pathlib import Path

import numpy as np

import kcl


def by_class(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The photos to teach and those to test on, with a row for each class."""
    random = np.random.default_rng(0)
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    files = [sorted(map(str, each.rglob("*.[jJ][pP]*[gG]"))) for each in classes]
    train, test = np.hsplit(np.array([random.permutation(each)[:60] for each in files]), 2)
    return train, test


def labelled(photos: np.ndarray) -> tuple[list[str], np.ndarray]:
    return photos.ravel().tolist(), np.repeat(np.arange(len(photos)), photos.shape[1])


def main() -> None:
    flowers, tiny_imagenet, *backbones = sys.argv[1:]
    for backbone in backbones:
        train, test = by_class(Path(flowers))
        learner = kcl.Learner.create(backbone)
        learner.learn(labelled(train))
        paths, labels = labelled(test)
        predicted = [int(each.label) for each in learner.predict(paths)]
        on_flowers = 100 * np.mean(predicted == labels)

        train, test = by_class(Path(tiny_imagenet, "train"))
        learner = kcl.Learner.create(backbone)
        learner.learn(labelled(train[:10]))
        paths, labels = labelled(test)
        predictions = learner.predict(paths)
        known = labels < 10
        hits = [int(each.label) for each in predictions] == labels
        unknown = np.array([each.unknown for each in predictions])
        print(
            f"| `{backbone}` | {on_flowers:.1f} | {100 * hits[known].mean():.1f} | "
            f"{100 * unknown[~known].mean():.1f} | {100 * unknown[known].mean():.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
