"""NAPA-VQ's loss terms and graph in kcl and in its authors' program, on the same features.

    python -m benchmarks.napa_vq_authors AUTHORS_CHECKOUT RUN_DIR

RUN_DIR is a run of NAPA-VQ, whose base task each learner starts from. The backbone is frozen, so
only the new coding vectors learn. All learners get the same batches and initial vectors, and each
draws its own prototypes. The authors' program needs PyTorch and torchvision.
"""

import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tensorflow as tf
import torch
from tabulate import tabulate

from kcl.classifiers.statistics import ClassSums
from kcl.experiments.run import Run
from kcl.methods.base import Method
from kcl.methods.shared.rehearsal import rotate
from kcl.pipelines.sources import Source
from kcl.train import read_experiment

TASKS = 4
ROTATIONS = 4
TERMS = ("dce", "na", "prototype_dce", "prototype_na")
# The paper's settings are stated here, so that a wrong default of kcl's would show.
AUTHORS_ARGUMENTS = SimpleNamespace(temp=0.1, batch_size=64, protoAug_weight=10, kd_weight=10)
AUTHORS_CODING_RATE = 0.5


def after_base_task(run_dir: str, *flags: str) -> Run:
    start = [f"--flagfile={run_dir}/flags.cfg", f"--init_from={run_dir}"]
    run = Run(read_experiment([*start, "--threads=1", *flags])[0])
    run.restore(None)
    return run


class Ours:
    def __init__(self, method: Method, seed: int) -> None:
        self.method = method
        self.random = np.random.default_rng(seed)
        self.group = method.optimizer_groups["coding_vectors"]

    def vectors(self) -> np.ndarray:
        return self.method.head.vectors.numpy()[self.present()]

    def edges(self) -> np.ndarray:
        return self.method.graph.edges.numpy()[np.ix_(self.present(), self.present())]

    def present(self) -> np.ndarray:
        return np.asarray(self.method.present_labels())

    def begin_task(self, classes: np.ndarray, sums: ClassSums) -> None:
        method = self.method
        method.old.assign(method.learned.value)
        method.count_as_learned(classes)
        method.tasks_begun += 1
        method.prototypes.include(sums)
        self.group.optimizer(first_task=False).learning_rate = self.group.rate(0, first_task=False)

    def step(self, features: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        draw = {"uniform": self.random.random, "normal": self.random.standard_normal}
        noise = {
            name: draw[needed.kind](needed.shape, dtype=np.float32)
            for name, needed in self.method.noise().items()
        }
        return {name: float(term) for name, term in self.descend(features, labels, noise).items()}

    @tf.function(autograph=False)
    def descend(self, features: np.ndarray, labels: np.ndarray, noise: dict) -> dict:
        with tf.GradientTape() as tape:
            terms = self.method.feature_terms(features, labels, noise)
            loss = sum(terms[name] for name in TERMS)
        self.group.apply([tape.gradient(loss, self.method.head.vectors.value)], first_task=False)
        return {name: terms[name] for name in TERMS}


class Authors:
    """Their loss and their graph, around a backbone that passes features through."""

    def __init__(self, checkout: Path, start: Ours) -> None:
        sys.path.insert(0, str(checkout))
        source = (checkout / "NAPAVQ.py").read_text("utf-8")
        # NumPy read this index as a plain one until version 1.23.
        source = source.replace("[[random_indices]]", "[random_indices]")
        program: dict = {}
        exec(source, program)
        np.random.seed(0)
        self.start = start
        self.theirs = object.__new__(program["NAPAVQ"])
        self.theirs.device = "cpu"
        self.theirs.model = self.theirs.old_model = SimpleNamespace(feature=lambda rows: rows)
        self.theirs.args = AUTHORS_ARGUMENTS
        vectors = start.vectors()
        self.theirs.num_class = len(vectors) // ROTATIONS
        self.navq = self.theirs.navq = program["NAVQ"](*vectors.shape, device="cpu")
        self.navq.cvs.data = torch.tensor(vectors)
        self.navq.edges = torch.tensor(start.edges())
        self.navq.optimizer = torch.optim.SGD(self.navq.parameters(), lr=AUTHORS_CODING_RATE)
        self.adaptations: list[float] = []
        self.navq.register_forward_hook(lambda _, __, loss: self.adaptations.append(loss.item()))

    def vectors(self) -> np.ndarray:
        return self.navq.cvs.detach().numpy()

    def edges(self) -> np.ndarray:
        return self.navq.edges.numpy()

    def begin_task(self, classes: np.ndarray, sums: ClassSums) -> None:
        """After `start` has begun it, whose new vectors and prototypes are copied."""
        self.theirs.task_size = len(classes)
        self.theirs.num_class += len(classes)
        new = len(classes) * ROTATIONS
        self.navq.add_cvs(new)
        self.navq.cvs.data[-new:] = torch.tensor(self.start.vectors()[-new:])
        self.navq.optimizer = torch.optim.SGD(self.navq.parameters(), lr=AUTHORS_CODING_RATE)
        self.theirs.prototype_dict = dict(enumerate(self.start.method.prototypes.means.numpy()))

    def step(self, features: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        old_classes = self.theirs.num_class - self.theirs.task_size
        rows, targets = torch.tensor(features), torch.tensor(labels).long()
        self.navq.optimizer.zero_grad()
        dce, prototype_dce, both_na = self.theirs._compute_loss(rows, targets, old_classes)
        (dce + prototype_dce + both_na).backward()
        self.theirs._before_update(current_task=1)
        self.navq.optimizer.step()
        na, prototype_na = self.adaptations[-2:]
        return dict(zip(TERMS, (dce.item(), na, prototype_dce.item(), prototype_na), strict=True))


def turned_features(run: Run, task: int) -> tuple[np.ndarray, np.ndarray]:
    turned = functools.partial(rotate, rotations=ROTATIONS)
    stream = run.stream(run.stages[task])
    batches = run.method.image_encoder.embed_augmented(stream, "prototypes", turned)
    features, labels = zip(*batches, strict=True)
    return np.concatenate(features), np.concatenate(labels).astype(np.int32)


def shuffled_batches(images: int, run: Run, seed: int) -> Iterator[np.ndarray]:
    """The rows of each step. An image's turns stay together."""
    options, random = run.method.options, np.random.default_rng(seed)
    for _ in range(options.epochs):
        order = random.permutation(images)
        for start in range(0, images, options.batch_size):
            chosen = order[start : start + options.batch_size]
            yield (chosen[:, None] * ROTATIONS + np.arange(ROTATIONS)).ravel()


def accuracies(vectors: np.ndarray, features: np.ndarray, labels: np.ndarray, base: int) -> dict:
    upright = vectors[::ROTATIONS]
    directions = upright / np.linalg.norm(upright, axis=1, keepdims=True)
    right = np.argmax(features @ directions.T, axis=1) == labels
    return {
        "accuracy": 100 * right.mean(),
        "on base classes": 100 * right[labels < base].mean(),
        "on later classes": 100 * right[labels >= base].mean(),
    }


def graph_figures(edges: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    others = ~np.eye(len(edges), dtype=bool)
    own, first = (edges > 0) & others, (reference > 0) & others
    return {
        "mean degree": own.sum() / len(edges),
        "edges shared with kcl": 100 * (own & first).sum() / (own | first).sum(),
    }


def main(checkout: str, run_dir: str) -> None:
    run = after_base_task(run_dir)
    gaussian = after_base_task(run_dir, "--prototype_augmentation=gaussian")
    ours = Ours(run.method, seed=0)
    learners: dict[str, Ours | Authors] = {
        "kcl": ours,
        "kcl, other draws": Ours(after_base_task(run_dir).method, seed=1),
        "authors": Authors(Path(checkout), start=ours),
        "kcl, Gaussian": Ours(gaussian.method, seed=0),
    }
    steps = defaultdict(list)
    for task in range(1, TASKS + 1):
        features, labels = turned_features(run, task)
        sums = ClassSums.none(run.method.prototypes.rows, features.shape[1])
        sums.add(features, labels)
        for learner in learners.values():
            learner.begin_task(run.benchmark.tasks[task].classes, sums)
        for rows in shuffled_batches(len(labels) // ROTATIONS, run, seed=task):
            for name, learner in learners.items():
                steps[name].append(learner.step(features[rows], labels[rows]))

    test = Source.join([task.test for task in run.benchmark.tasks[: TASKS + 1]])
    test_features = run.method.image_encoder.embed_all(test)
    base_classes = len(run.benchmark.tasks[0].classes)
    table = [
        {"learner": name}
        | {term: np.mean([step[term] for step in steps[name]]) for term in TERMS}
        | graph_figures(learner.edges(), reference=ours.edges())
        | accuracies(learner.vectors(), test_features, test.labels, base=base_classes)
        for name, learner in learners.items()
    ]
    print(tabulate(table, headers="keys", tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
