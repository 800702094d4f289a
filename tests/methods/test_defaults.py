"""With its defaults, every method learns the quickstart's last task and beats finetuning."""

import functools

import numpy as np
import pytest

import kcl
from kcl.options.registry import METHODS
from tests.helpers import case

# The scenario of those that are not made for class-IL.
SCENARIOS = {
    **dict.fromkeys(("ewc", "si"), "domain_il"),
    **dict.fromkeys(("lwf", "agem"), "task_il"),
}
SMALL_RESNET = {"backbone": "resnet18", "width": 4, "image_size": 14}
# What a method cannot run without, and widths whose defaults would take minutes.
NEEDS = {
    "ssre": SMALL_RESNET,
    "abd": SMALL_RESNET | {"generator_width": 8, "generator_steps": 50},
    "ranpac": {"projection_width": 500},
    "anacp": {"projection_width": 500},
}


def scores_of(method, scenario, **options):
    if scenario == "domain_il":
        options |= {"stream": "permuted", "tasks": 10, "train_images_per_task": 1000}
    result = kcl.run(preset="quickstart", method=method, xla=False, verbose=False, **options)
    return result.scores[scenario]


@functools.cache
def finetuned(scenario, on_resnet):
    return scores_of("finetune", scenario, **(SMALL_RESNET if on_resnet else {}))


@pytest.mark.parametrize(
    "method", [case(name, typical=name == "pass") for name in METHODS if name != "finetune"]
)
def test_a_method_works_as_it_comes(method, outside, request):
    scenario = SCENARIOS.get(method, "class_il")
    options = {"outside_dataset": outside} if method == "muc" else NEEDS.get(method, {})
    if method == "l2p":
        options = {
            "backbone": request.getfixturevalue("pretrained_transformer"),
            "input_range": (-1, 1),
        }
    scores = scores_of(method, scenario, **options)
    rival = finetuned(scenario, on_resnet=options.get("backbone") == "resnet18")
    assert scores["average_accuracy"] > rival["average_accuracy"]
    chance = 50 if scenario == "task_il" else 10
    assert scores["new_task_accuracy"][-1] > chance + 10


def test_napa_vq_tells_most_digits_apart_after_one_pass():
    assert scores_of("napa_vq", "class_il")["average_accuracy"] > 55


def test_adam_learns_the_last_of_many_tasks_in_one_pass():
    random = np.random.default_rng(0)
    means = random.uniform(0, 255, (60, 8, 8, 1))

    def part(task, images):
        labels = np.repeat(np.arange(5) + 5 * task, images)
        noisy = means[labels] + random.normal(0, 40, (len(labels), 8, 8, 1))
        return noisy.clip(0, 255).astype(np.uint8), labels

    tasks = [(part(task, 200), part(task, 5)) for task in range(12)]
    settings = {"backbone": "mlp", "augmentation": "none", "xla": False, "verbose": False}
    result = kcl.run(dataset=tasks, method="er", optimizer="adam", learning_rate=1e-3, **settings)
    assert result.settings["loss_classes"] == "seen"
    assert min(result.scores["class_il"]["new_task_accuracy"][-3:]) > 80
