"""How far a few decisions go, with the true labels as the user.

    python -m benchmarks.labelling FOLDER...

Half of each class's photos, and at most 25, are the pile. The others score the learner. A decision
is one on the review page: it takes the first group, leaves out those of its shown photos that are
not of its most frequent class, and names the rest.
"""

import sys

import numpy as np
from tabulate import tabulate

from benchmarks.photo_features import Photos, data_set, learner_of_features
from kcl.learner.scoring.grouping import KnownClass, clusters
from kcl.web.review.new_photos import group_count
from kcl.web.review.views import SHOWN_OF_A_GROUP

SEEDS = range(5)


def accuracy(photos: Photos, taught: np.ndarray, test: np.ndarray) -> float:
    learner = learner_of_features()
    learner.learn(photos.data(taught))
    images, labels = photos.data(test)
    return 100 * np.mean([int(each.label) for each in learner.predict(images)] == labels)


def decided(photos: Photos, pile: np.ndarray, decisions: int) -> np.ndarray:
    named = pile[:0]
    for _ in range(decisions):
        left = pile[~np.isin(pile, named)]
        if not len(left):
            break
        known = {
            str(label): KnownClass.of(photos.features[named[photos.labels[named] == label]])
            for label in np.unique(photos.labels[named])
        }
        first = clusters(photos.features[left], group_count(len(left)), known)[0]
        shown = left[first.members[:SHOWN_OF_A_GROUP]]
        labels = photos.labels[shown]
        named = np.append(named, shown[labels == np.bincount(labels).argmax()])
    return named


def trial(photos: Photos, seed: int) -> list[float]:
    by_class = photos.shuffled(seed)
    classes, size = by_class.shape
    size = min(size // 2, 25)
    pile = np.random.default_rng(seed).permutation(by_class[:, :size].ravel())
    test = by_class[:, size:].ravel()
    typical = [each.members[0] for each in clusters(photos.features[pile], classes, known={})]
    taught = [
        pile[:classes],
        pile[typical],
        decided(photos, pile, classes),
        decided(photos, pile, 2 * classes),
        pile,
    ]
    return [accuracy(photos, rows, test) for rows in taught]


def main(folders: list[str]) -> None:
    rows = []
    for folder in folders:
        photos = Photos.of(data_set(folder).train)
        rows.append([folder, *np.mean([trial(photos, seed) for seed in SEEDS], axis=0)])
    headings = ["Random photos", "Suggested photos", "One decision", "Two decisions", "Every label"]
    print(tabulate(rows, ["Data", *headings], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main(sys.argv[1:])
