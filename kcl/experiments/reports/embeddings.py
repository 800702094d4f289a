"""t-SNE figures of the test features that a run keeps for TensorBoard's Projector."""

import importlib.util
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps

from kcl.errors import InputError, first_line
from kcl.experiments.reports.comparisons import Comparison, StoredRun
from kcl.experiments.reports.figures import Picture, best, caption, panels
from kcl.experiments.run_directory import RunDirectory
from kcl.options.registry import METHODS

_MOST_PANELS = 6
_MOST_CLASSES = 10
_MOST_POINTS = 800
_PROTOTYPES_PER_CLASS = 25


class Sample(NamedTuple):
    """Features of the first few classes, and their class ids."""

    features: np.ndarray
    labels: np.ndarray
    names: list[str]


def _sample(run: StoredRun) -> Sample | None:
    folder = RunDirectory(run.path).tensorboard
    if not (folder / "features.tsv").exists():
        return None
    names = list(dict.fromkeys(n for task in run.record["tasks"] for n in task["classes"]))
    lines = (folder / "labels.tsv").read_text("utf-8").split("\n")[1:-1]
    labels = np.array([names.index(line.rpartition("\t")[0]) for line in lines])
    rows = np.flatnonzero(labels < _MOST_CLASSES)
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_POINTS]
    features = np.loadtxt(folder / "features.tsv", ndmin=2)[rows]
    usable = len(rows) > 2 and np.isfinite(features).all() and np.ptp(features, axis=0).any()
    return Sample(features, labels[rows], names[:_MOST_CLASSES]) if usable else None


def _embed(features: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    perplexity = min(30, (len(features) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=500, init="random", random_state=0)
    with threadpool_limits(1):  # beside a running sweep, OpenMP's threads wait on each other
        return tsne.fit_transform(features)


def _scatter(axes: Any, points: np.ndarray, labels: np.ndarray, **style: Any) -> None:
    axes.scatter(*points.T, c=colormaps["tab10"](labels), linewidths=0, **style)
    axes.set(xticks=[], yticks=[])


def _class_legend(figure: Any, names: list[str]) -> None:
    dots = [figure.axes[0].scatter([], [], color=f"C{label}") for label in range(len(names))]
    figure.legend(dots, [name[:20] for name in names], loc="outside right center", frameon=False)


def embeddings_of(comparison: Comparison, score: str) -> Iterator[Picture]:
    if importlib.util.find_spec("sklearn") is None:
        logging.getLogger("kcl").info(
            "The t-SNE figures need the tsne extra: run pip install '.[tsne]' in a clone."
        )
        return
    groups = best(comparison, score, _MOST_PANELS)
    samples = {comparison.label(group): _sample(group.finished[0]) for group in groups}
    shown = {label: sample for label, sample in samples.items() if sample}
    if shown:
        figure, all_axes = panels(len(shown), 3.3, columns=3)
        for axes, (label, sample) in zip(all_axes, shown.items(), strict=True):
            _scatter(axes, _embed(sample.features), sample.labels, s=9)
            caption(axes, label)
        if len({tuple(sample.names) for sample in shown.values()}) == 1:
            _class_legend(figure, sample.names)
        yield Picture("features", "t-SNE of final test features, from the first seed", figure)
    for group in best(comparison, score, len(comparison.groups)):
        settings = group.settings
        if settings["method"] == "napa_vq" and settings["prototype_augmentation"] == "neighbours":
            yield from _prototypes(group.finished[0])
            break


def _prototypes(run: StoredRun) -> Iterator[Picture]:
    sample = _sample(run)
    if sample is None:
        return
    from kcl.learner.storage.files import read_snapshot
    from kcl.store.versions import Store

    try:
        version = Store(RunDirectory(run.path).model).version()
        method: Any = read_snapshot(version, METHODS["napa_vq"]).model.method
    except InputError as error:
        logging.getLogger("kcl").info(f"No figure of {run.path}'s prototypes: {first_line(error)}.")
        return
    classes = np.repeat(np.unique(sample.labels), _PROTOTYPES_PER_CLASS).astype(np.int32)
    random = np.random.default_rng(0)
    noise = {name: random.random(len(classes), np.float32) for name in ("partner", "share")}
    normals = random.standard_normal((len(classes), method.feature_width), np.float32)
    kinds = {
        "Gaussian": method.prototypes.with_noise(classes, normals),
        "NA-PA": method.neighbour_mixtures(classes, noise),
    }
    # One embedding for both, so that the real features lie alike in the two panels.
    real = len(sample.labels)
    points = _embed(np.vstack([sample.features, *kinds.values()]))
    figure, both = panels(len(kinds), 4.5)
    for axes, name, of_kind in zip(both, kinds, np.split(points[real:], len(kinds)), strict=True):
        _scatter(axes, points[:real], sample.labels, s=12, alpha=0.35)
        _scatter(axes, of_kind, classes, s=28, marker="X")
        caption(axes, name)
    _class_legend(figure, sample.names)
    yield Picture("prototypes", "t-SNE of test features (dots) and prototypes (crosses)", figure)
