"""Each kind of method can be written with the public hooks, and built-in ones use no others."""

import ast
import itertools
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import kcl
from kcl.errors import Stopped
from kcl.methods.variables import all_variables, get_state
from tests.helpers import (
    ROOT,
    Interrupt,
    assert_same_arrays,
    build_run,
    digits,
    first_batch,
    last_checkpoint,
    tiny_flags,
    train,
)

BUILT_IN = [
    path
    for path in (ROOT / "kcl/methods").rglob("*.py")
    if path.parent.name != "methods" or path.stem in ("finetune", "joint")
]


def members_used(source):
    """What its classes define, and what it reads from self, super() or self.image_encoder."""
    owners = ("self", "super()", "method", "self.image_encoder", "encoder")
    for definition in ast.parse(source).body:
        if re.search("PerClass|ClassGraph|Group", ast.unparse(getattr(definition, "bases", []))):
            continue  # it is a part of a method
        for member in definition.body if isinstance(definition, ast.ClassDef) else []:
            targets = [*getattr(member, "targets", []), getattr(member, "target", None)]
            yield from (target.id for target in targets if isinstance(target, ast.Name))
            yield getattr(member, "name", "")
        for node in ast.walk(definition):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) in owners:
                yield node.attr


@pytest.fixture(scope="module")
def undescribed(tiny):
    """Of the names that a method and its encoder have beyond a keras.Model's."""
    method = build_run(tiny_flags(tiny, tiny.parent / "unused", "finetune")).method
    plain = keras.Sequential()
    plain.compile()
    members = {*dir(method), *dir(method.image_encoder)} - {*dir(plain)}
    rows = re.findall(r"^\| `.*", (ROOT / "docs/extending.md").read_text(), re.MULTILINE)
    hooks = re.findall(r"`(\w+)", " ".join(row.split("|")[1] for row in rows))
    helpers = re.findall(r"`self\.(?:(image_encoder)\.)?(\w+)", " ".join(rows))
    return members - {*hooks, *itertools.chain(*helpers)}


def test_built_in_methods_use_only_what_the_docs_describe(undescribed):
    used = {path.name: {*members_used(path.read_text())} & undescribed for path in BUILT_IN}
    assert [f"{name}: {member}" for name in used for member in used[name]] == []
    hidden = "class A(Method):\n def declare(self): self.image_encoder.workers"
    assert {*members_used(hidden)} & undescribed == {"declare", "workers"}


@pytest.mark.parametrize("name", ["mir", "si", "bic"])
def test_three_baselines_import_nothing_but_the_public_names(name):
    [source] = [path.read_text() for path in BUILT_IN if path.stem == name]
    assert not re.search(r"(from|import) (kcl\.|tensorflow)|from kcl import", source)
    assert {*re.findall(r"\bkcl\.(\w+)", source)} <= {*kcl.__all__}


def name_of(method):
    return f"{__name__}:{method.__name__}"


class Replay(kcl.Method):
    options_class = kcl.ReplayOptions

    def loss_terms(self, batch):
        return {"cross_entropy": self.classification_loss(batch)}


def check_resumes_and_exports(method, tiny, tmp_path, *more):
    """Returns the results and the saved learner."""

    def flags(name):
        return tiny_flags(tiny, tmp_path / name, name_of(method), "--steps_per_call=2", *more)

    results = train(flags("unbroken"))
    with pytest.raises(Stopped):
        train(flags("broken"), Interrupt(results["timing"]["steps"] * 3 // 5))
    assert train(flags("broken"))["class_il"] == results["class_il"]
    assert_same_arrays(
        *(last_checkpoint(tmp_path / name).arrays for name in ("broken", "unbroken"))
    )
    learner = kcl.Learner.load(tmp_path / "unbroken/model", method=method)
    images, labels = digits(range(8), 10, "test")
    learner.export(tmp_path / "out", format="keras")
    exported = np.argmax(keras.saving.load_model(tmp_path / "out/model.keras")(images), axis=1)
    assert 100 * np.mean(exported == labels) == pytest.approx(results["class_il"]["final_accuracy"])
    return results, learner


class DeepHead(Replay):
    def build_parts(self):
        layers = keras.layers
        hidden = layers.Dense(16, "tanh")
        self.head = keras.Sequential([hidden, layers.Dropout(0.1), layers.Dense(self.capacity)])
        self.predictor = layers.Dense(1)
        self.average = self.add_weight((), "zeros", trainable=False)
        self.predictor.build((None, 1))


def test_any_layer_can_be_the_head(tiny, tmp_path):
    results, learner = check_resumes_and_exports(DeepHead, tiny, tmp_path, "--epochs=8")
    assert results["class_il"]["final_accuracy"] > 30
    assert learner.learn(digits([8], 4), min_steps=2, epochs=1).new_classes == ("8",)


class Prior(Replay):
    """It never predicts the first class."""

    def build_parts(self):
        super().build_parts()
        self.offsets = self.add_weight((self.capacity,), "zeros", trainable=False)
        self.offsets.assign(-100.0 * self.class_mask([0]))

    def class_logits(self, features):
        return self.head(features) + self.offsets


def test_class_logits_decides_scores_and_exports(tiny, tmp_path):
    results, _ = check_resumes_and_exports(Prior, tiny, tmp_path, "--tasks=2")
    assert results["class_il"]["accuracy_matrix"][0][0] <= 75
    assert results["class_il"]["per_class_accuracy"]["0"] == 0


class Growing(Replay):
    """Each later task adds four features and a variable, and freezes what there was."""

    def grow(self):
        self.backbone.trainable = False
        self.backbone.name = f"before{self.task_index}"
        pixels = keras.Input(self.backbone.input_shape[1:])
        more = keras.layers.Dense(4, "tanh")(keras.layers.Flatten()(pixels / 255))
        return keras.Model(pixels, keras.layers.Concatenate()([self.backbone(pixels), more]))

    def build_parts(self):
        super().build_parts()
        tasks = range(self.task_index + 1)
        self.steps = [self.add_weight((), "zeros", trainable=False) for _ in tasks]

    def after_step(self, batch):
        self.steps[self.task_index].assign_add(1.0)


def test_a_growing_network_resumes_exports_and_learns_on(tiny, tmp_path):
    _, learner = check_resumes_and_exports(Growing, tiny, tmp_path)
    arrays = last_checkpoint(tmp_path / "unbroken").arrays
    assert [arrays[f"steps[{task}]"] for task in range(4)] == [5] * 4
    assert arrays["head/kernel"].shape == (8, 16 + 3 * 4)
    images = digits([0], 2)[0]
    before = learner.embed(images)
    learner.learn(digits([8], 4), min_steps=2, epochs=1)
    learner.save(tmp_path / "larger")
    after = kcl.Learner.load(tmp_path / "larger", method=Growing).embed(images)
    np.testing.assert_allclose(after[:, :-4], before, atol=1e-6)


class Counting(Replay):
    """Mammoth's idiom: plain attributes that change between tasks, and that the step reads."""

    def build_parts(self):
        super().build_parts()
        self.done = 0
        self.sizes = {}
        self.used = self.add_weight((4,), "zeros", trainable=False)

    def after_step(self, batch):
        read = 100.0 * self.done + sum(size[0] for size in self.sizes.values())
        self.used.assign(ops.where(ops.arange(4) == self.task_index, read, self.used))

    def end_task(self, stream):
        self.done += 1
        self.sizes[self.task_index] = (np.float32(len(stream.classes)), float("inf"))


def test_plain_attributes_reach_the_step_and_are_saved(tiny, tmp_path):
    check_resumes_and_exports(Counting, tiny, tmp_path)
    assert last_checkpoint(tmp_path / "broken").arrays["used"].tolist() == [0, 102, 204, 306]


class Noting(Replay):
    """Keeps each image's brightness, and counts how often it is replayed."""

    def build_parts(self):
        super().build_parts()
        self.add_memory_values("brightness")
        self.add_memory_values("replays", (1,), blank=1.0)
        self.worst = self.add_weight((), "zeros", trainable=False)

    def update(self, batch):
        self.remember(batch.stream, brightness=ops.mean(batch.stream.images, axis=(1, 2, 3)))
        if batch.has_replay:
            batch = batch.replaying(ops.flip(ops.arange(ops.size(batch.replay.labels)))[:3])
            replay = batch.replay
            error = replay.values["brightness"] - ops.mean(replay.images, axis=(1, 2, 3))
            self.worst.assign(ops.maximum(self.worst, ops.max(ops.abs(error))))
            self.remember(replay, replays=replay.values["replays"] + 1)
        return super().update(batch)


@pytest.mark.parametrize("more", [["--buffer_policy=ring"], ["--epochs=2", "--store_every_epoch"]])
def test_values_stay_with_their_images(more, tiny, tmp_path):
    check_resumes_and_exports(Noting, tiny, tmp_path, "--buffer_size=16", *more)
    arrays = last_checkpoint(tmp_path / "broken").arrays
    brightness = arrays["memory/images"].mean(axis=(1, 2, 3))
    np.testing.assert_allclose(arrays["memory/brightness"], brightness, atol=1e-4)
    assert arrays["worst"] < 1e-4
    assert arrays["memory/replays"].min() == 1 < arrays["memory/replays"].max()


def test_a_virtual_step_shows_a_real_one_and_changes_nothing(tiny, own_backbone, tmp_path):
    run = build_run(tiny_flags(tiny, tmp_path, name_of(Replay), *own_backbone()))
    method = run.method
    batch = first_batch(run, run.stream(run.stages[0]))

    def terms():
        return method.loss_terms(batch)

    _, gradients = method.gradients(terms)
    before = get_state(method, all_variables(method))
    with method.virtual_step(gradients):
        ahead, gradients_ahead = method.gradients(terms)
    assert_same_arrays(get_state(method, all_variables(method)), before)
    method.descend(gradients)
    after, gradients_after = method.gradients(terms)
    assert float(ahead["cross_entropy"]) == pytest.approx(float(after["cross_entropy"]))
    np.testing.assert_allclose(gradients_ahead[0], gradients_after[0], atol=1e-5)


class SignDescent(kcl.Method):
    def update(self, batch):
        terms, gradients = self.gradients(lambda: {"loss": self.classification_loss(batch)})
        self.descend([ops.tanh(100 * gradient) for gradient in gradients])
        return terms


def test_a_step_of_ones_own_gets_the_whole_gradient_on_several_devices(tiny):
    def weights(strategy):
        experiment = {"dataset": tiny, "tasks": 1, "backbone": "mlp", "width": 8, "xla": False}
        options = {"learning_rate": 1e-3, "augmentation": "none", "verbose": False}
        result = kcl.run(method=SignDescent, strategy=strategy, **experiment, **options)
        return result.learner.embed(digits([0], 2)[0])

    np.testing.assert_allclose(weights("mirrored"), weights("single"), atol=1e-4)


class OwnTape(Replay):
    def loss_terms(self, batch):
        with tf.GradientTape() as tape:
            loss = self.classification_loss(batch)
        tape.gradient(loss, self.trainable_variables)
        return super().loss_terms(batch)


class Bypassing(Replay):
    def end_task(self, stream):
        self.backbone(np.zeros((1, 8, 8, 1), np.float32))


def test_passes_are_counted_under_any_tape_or_else_are_null(tiny, tmp_path):
    def passes(method):
        cost = train(tiny_flags(tiny, tmp_path / method.__name__, name_of(method), "--tasks=1"))[
            "cost"
        ]
        return cost["forward_passes"], cost["backward_passes"]

    plain, _ = passes(Replay)
    assert passes(OwnTape) == (2 * plain, 2 * plain)
    assert passes(Bypassing) == (None, None)


class Mistyped(kcl.Method):
    def loss_terms(self, batch):
        return self.typo


def test_a_run_that_took_no_step_accepts_the_corrected_method(tiny, tmp_path):
    with pytest.raises(AttributeError):
        train(tiny_flags(tiny, tmp_path, name_of(Mistyped)))
    results = train(tiny_flags(tiny, tmp_path, name_of(Replay), "--tasks=1"))
    assert name_of(Replay) == results["settings"]["method"] in (tmp_path / "run.json").read_text()
    with pytest.raises(kcl.InputError, match="holds another run"):
        train(tiny_flags(tiny, tmp_path, name_of(Mistyped)))
