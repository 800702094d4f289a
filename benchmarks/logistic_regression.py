"""scikit-learn's logistic regression on a flagfile's frozen features, on all classes at once.

    python -m benchmarks.logistic_regression [flags of kcl.train]

Features are standardised. C is chosen on a tenth of the training images, and then all are fitted.
"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from kcl.experiments.run import Run
from kcl.pipelines.sources import Source
from kcl.train import read_experiment


def main(flags: list[str]) -> None:
    run = Run(read_experiment(flags)[0])
    run.restore(None)
    train, test = (
        Source.join([getattr(t, s) for t in run.benchmark.tasks]) for s in ("train", "test")
    )
    embed, scaler = run.method.image_encoder.embed_all, StandardScaler()
    x, y = scaler.fit_transform(embed(train)), train.labels
    held_out = np.random.default_rng(0).random(len(y)) < 0.1

    def validated(c: float) -> float:
        model = LogisticRegression(C=c, max_iter=300).fit(x[~held_out], y[~held_out])
        print(f"C={c}: {100 * (score := model.score(x[held_out], y[held_out])):.2f}", flush=True)
        return score

    model = LogisticRegression(C=max((0.001, 0.01, 0.1), key=validated), max_iter=300).fit(x, y)
    print(f"Test: {100 * model.score(scaler.transform(embed(test)), test.labels):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
