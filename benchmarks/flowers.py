"""Three classes of photos, then two more without the first three's images, over five splits.

    python benchmarks/flowers.py FOLDER [--validation]

FOLDER holds five class folders. Each split trains on 45 photos a class and scores on 15 others;
with --validation it trains on 36 of those 45 and scores on the other 9.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import kcl
from kcl.methods.base import Method
from kcl.pipelines.datasets import load

BACKBONE = "hf://timm/resnet18.a1_in1k"
METHODS: dict[str, dict[str, Any]] = {
    "fecam, shared covariance": {},
    "fecam, covariance per class": {"covariance": "per_class"},
    "ccl_fp_plus": {"method": "ccl_fp_plus"},
    "napa_vq": {"method": "napa_vq"},
}


def share_features() -> None:
    """Every learner here has the same frozen backbone, so each photo needs one pass in all."""
    known: dict[bytes, np.ndarray] = {}
    embed = Method.embed_now

    def remembering(method: Method, images: Any) -> np.ndarray:
        keys = [image.tobytes() for image in np.asarray(images)]
        if not all(key in known for key in keys):
            known.update(zip(keys, embed(method, images), strict=True))
        return np.stack([known[key] for key in keys])

    Method.embed_now = remembering


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    share_features()
    reference = kcl.Learner.create(BACKBONE)
    blueprint = reference._state.blueprint
    source = load(arguments.folder, blueprint.request).train
    images, labels = source.read(np.arange(len(source))), source.labels
    reference.learn((images, labels))
    method = reference._knowledge.method
    features = method.embed_now(images)

    def accuracy(updates: list[np.ndarray], test: np.ndarray, **options: Any) -> float:
        learner = kcl.Learner.create(
            blueprint.network,
            input_range=(0, 1),
            pixel_mean=blueprint.options.pixel_mean,
            pixel_std=blueprint.options.pixel_std,
            **options,
        )
        for index, rows in enumerate(updates):
            if index and not arguments.validation:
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
        distances = np.linalg.norm(features[test, None] - features[train].mean(axis=1), axis=-1)
        row = {"plain class means": 100 * np.mean(distances.argmin(axis=1) == labels[test])}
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
