"""Anytime scores, forward transfer and costs, in real runs."""

import numpy as np
import pytest

import kcl
from kcl.errors import Stopped
from tests.helpers import (
    Interrupt,
    assert_same_arrays,
    build_run,
    digits,
    last_checkpoint,
    tiny_flags,
    train,
)


@pytest.mark.parametrize(
    "flags", [["er_mkd", "--classifier=class_means"], ["eeil", "--classifier=covariance"]]
)
def test_scoring_within_tasks_changes_no_training_and_resumes_exactly(flags, tiny, tmp_path):
    def run(name, *more, callbacks=()):
        return train(tiny_flags(tiny, tmp_path / name, *flags, "--tasks=2", *more), *callbacks)

    plain, scored = run("plain"), run("scored", "--evaluate_every=4")
    assert_same_arrays(*(last_checkpoint(tmp_path / name).arrays for name in ("plain", "scored")))
    assert plain["cost"] == scored["cost"]
    steps = [step for step, _ in scored["class_il"]["anytime_curve"]]
    total = scored["timing"]["steps"]
    assert steps == sorted({10, total, *range(4, total, 4)})
    assert scored["class_il"]["anytime_curve"][1][1] > 25  # chance, in the first task
    with pytest.raises(Stopped):
        run("broken", "--evaluate_every=4", callbacks=[Interrupt(12)])
    resumed = run("broken", "--evaluate_every=4")
    assert (resumed["class_il"], resumed["cost"]) == (scored["class_il"], scored["cost"])


def test_forward_transfer_compares_the_next_task_with_the_untrained_network(tiny, tmp_path):
    def accuracy(run):
        images, labels = digits(range(8), 10, "test")
        logits = run.method.class_logits(run.method.embed_now(images))
        return 100 * np.mean(np.argmax(logits, axis=1) == labels)

    task = digits(range(8), 23), digits(range(8), 10, "test")
    options = {"backbone": "mlp", "width": 16, "augmentation": "none", "xla": False}
    scores = kcl.run(dataset=[task, task], method="finetune", epochs=3, **options).scores[
        "domain_il"
    ]
    untrained = accuracy(build_run(tiny_flags(tiny, tmp_path, "finetune")))
    assert scores["forward_transfer"] == pytest.approx(scores["accuracy_matrix"][0][0] - untrained)


REPLAYED = 4 * 10 + 5 * 10  # two tasks of five steps, of which the first finds the memory empty


@pytest.mark.parametrize(
    ("options", "forward", "backward"),
    [
        ({"method": "finetune"}, 92, 92),
        ({"method": "er", "xla": True}, 92 + REPLAYED, 92 + REPLAYED),
        (
            {"method": "ccl_fp", "strategy": "mirrored", "devices": 2},
            92 + REPLAYED + 96,
            92 + REPLAYED,
        ),
        ({"method": "er_mkd"}, 3 * (92 + REPLAYED), 2 * (92 + REPLAYED)),
        ({"method": "ewc"}, 2 * 92, 2 * 92),
        ({"method": "fecam", "freeze_backbone": True}, 92, 0),
    ],
)
def test_passes_count_the_images_that_go_through_the_backbone(options, forward, backward, small):
    cost = kcl.run(**small | {"classes": 4, "tasks": 2} | options).cost
    assert (cost["forward_passes"], cost["backward_passes"]) == (forward, backward)


def test_stored_bytes_count_the_weights_and_the_memory(small):
    cost = kcl.run(**small | {"tasks": 1}, method="er", buffer_size=50).cost
    weights, masks, counters = 65 * 16 + 17 * 16 + 17 * 8, 3 * 8, 2 * 8
    assert cost["stored_bytes"] == 4 * (weights + masks) + 50 * (64 + 2 * 4) + counters


def test_transfer_and_the_worst_case_follow_from_the_results(tiny, tmp_path):
    flags = tiny_flags(tiny, tmp_path, "finetune", "--stream=permuted", "--tasks=3")
    scores = train([*flags, "--evaluate_every=8"])["domain_il"]
    gains = np.subtract(scores["accuracy_before_task"], scores["accuracy_before_training"])
    assert (len(gains), gains.mean()) == (2, pytest.approx(scores["forward_transfer"]))
    points = scores["anytime_points"]
    lowest = [
        min(
            each["accuracies"][task]
            for each in points
            if each["tasks_done"] > task or each is points[-1]
        )
        for task in range(3)
    ]
    assert np.mean(lowest) == pytest.approx(scores["worst_case_accuracy"])
