"""What run.json says of a run. results.json begins with the same."""

import os
from dataclasses import asdict
from typing import Any

from kcl.backend import environment
from kcl.backend.strategies import Cluster, numerics_in_use, threads_in_use
from kcl.encoders.spec import EncoderSpec
from kcl.engine.steps import StepRunner
from kcl.experiments.preparation import Prepared
from kcl.options import defaults, source_code
from kcl.options.experiment import ExperimentOptions
from kcl.pipelines.sources import Data


def describe(
    experiment: ExperimentOptions,
    *,
    prepared: Prepared,
    spec: EncoderSpec,
    outside: Data | None,
    cluster: Cluster,
    runner: StepRunner,
) -> dict[str, Any]:
    benchmark = prepared.benchmark
    fingerprints = {"data": prepared.fingerprint, "backbone": spec.fingerprint}
    if outside is not None:
        fingerprints["outside_dataset"] = outside.fingerprint
    return {
        "settings": experiment.settings(),
        "fingerprints": fingerprints | experiment.method.fingerprints,
        "code_digest_version": source_code.DIGEST_VERSION,
        "defaults_version": defaults.VERSION,
        "evaluated_on": prepared.evaluated_on,
        "held_out_splits": list(prepared.held_out),
        "natural_class_order": prepared.natural_class_order,
        "image_format": asdict(runner.method.image_encoder.format),
        "antialias_positions": spec.antialias_positions,
        "backbone_revision": spec.revision,
        "tasks": [
            {
                "classes": [benchmark.class_names[label] for label in task.classes],
                "train_count": len(task.train),
                "test_count": len(task.test),
            }
            for task in benchmark.tasks
        ],
        "execution": {
            "strategy": cluster.name,
            "replicas": cluster.replicas,
            "xla": runner.xla,
            "onednn": {"0": False, "1": True}.get(os.environ.get("TF_ENABLE_ONEDNN_OPTS", "")),
            **numerics_in_use(),
            **threads_in_use(),
            "steps_per_call": runner.steps_per_call,
            "short_batches_skipped": runner.static_shapes,
        },
        "versions": environment.versions(),
        "hardware": environment.hardware(),
    }
