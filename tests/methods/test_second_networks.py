"""Prompts, adapters, second heads and second networks are scored and counted, or refused."""

import keras
import numpy as np
import pytest
from keras import ops

import kcl
from kcl.learner.learner import snapshot_of
from kcl.methods.variables import lasting_variables
from tests.helpers import build_run, digits, first_batch, stored_state, tiny_flags
from tests.learner.conftest import named, new_learner


def run(method, tiny, **options):
    quick = {"tasks": 1, "classes": 2, "width": 16, "xla": False, "verbose": False}
    return kcl.run(dataset=tiny, method=method, **quick | options)


class Plain(kcl.Method):
    def loss_terms(self, batch):
        return {"cross_entropy": self.classification_loss(batch)}


class AfterTheBackbone(Plain):
    def build_parts(self):
        super().build_parts()
        self.adapter = keras.layers.Dense(self.feature_width, kernel_initializer="zeros")

    def features(self, images, training=True):
        features = super().features(images, training)
        return features + self.adapter(features)


class AlsoInPrediction(AfterTheBackbone):
    def class_logits(self, features):
        return self.head(features + self.adapter(features))


class BeforeTheBackbone(AlsoInPrediction):
    def features(self, images, training=True):
        return super().features(255 - getattr(images, "images", images), training)


class InTrainingAlone(Plain):
    def features(self, images, training=True):
        features = super().features(images, training)
        return 1.01 * features if training else features


@pytest.mark.parametrize("method", [AfterTheBackbone, BeforeTheBackbone])
def test_features_that_prediction_would_not_see_are_refused(method, tiny):
    with pytest.raises(kcl.InputError, match="wrap_backbone"):
        run(method, tiny)


@pytest.mark.parametrize("method", [AlsoInPrediction, InTrainingAlone])
def test_features_that_prediction_does_see_are_not(method, tiny):
    assert run(method, tiny, epochs=4).scores["class_il"]["average_accuracy"] > 80


class TwoHeads(Plain):
    def build_parts(self):
        self.auxiliary = kcl.LinearHead(self.capacity, self.feature_width, seed=1)
        super().build_parts()


def test_a_second_linear_head_goes_by_its_attribute(tiny):
    names = lasting_variables(snapshot_of(run(TwoHeads, tiny).learner).model.method)
    assert {"head/kernel", "auxiliary/kernel"} <= names.keys()


class ThroughAClone(Plain):
    def build_parts(self):
        super().build_parts()
        self.clone = keras.models.clone_model(self.backbone)

    def loss_terms(self, batch):
        return super().loss_terms(batch) | {"more": 0 * ops.sum(self.clone(batch.images))}


class ThroughItsLayers(Plain):
    def loss_terms(self, batch):
        hidden = ops.cast(batch.images, "float32")
        for layer in self.backbone.layers[1:]:
            hidden = layer(hidden)
        return {"cross_entropy": kcl.cross_entropy(self.training_logits(hidden), batch.labels)}


class Mirrored(Plain):
    @classmethod
    def wrap_backbone(cls, backbone, options):
        pixels = keras.Input(backbone.input_shape[1:])
        return keras.Model(pixels, backbone(pixels) + backbone(ops.flip(pixels, axis=2)))


@pytest.mark.parametrize(
    ("method", "passes"),
    [(Plain, 46), (Mirrored, 92), (ThroughAClone, None), (ThroughItsLayers, None)],
)
def test_passes_are_counted_rightly_or_not_at_all(method, passes, tiny):
    assert run(method, tiny).cost["forward_passes"] == passes


def test_cls_er_predicts_by_its_stable_memory_and_trains_on_from_the_working_model(tiny, tmp_path):
    run = build_run(tiny_flags(tiny, tmp_path, "cls_er", "--stable_update_rate=1"))
    method = run.method
    stream = run.stream(run.stages[0])
    initial = method.head.kernel.numpy()
    method.begin_task(stream)
    batch = first_batch(run, stream)
    method.train_step(batch)
    working = method.head.kernel.numpy()
    method.prepare_prediction(stream.source)
    np.testing.assert_allclose(method.head.kernel, (initial + working) / 2, atol=1e-6)
    assert np.abs(working - initial).max() > 1e-3
    method.begin_task(stream)
    np.testing.assert_array_equal(method.head.kernel, working)


def test_forgetting_a_class_reaches_the_copies_of_the_head():
    learner = new_learner("cls_er", min_steps=5)
    learner.learn(named(range(2), 8))
    learner.learn(named([2], 8))
    learner.forget(learner.class_names[0])
    method = snapshot_of(learner).model.method
    for network in (method.plastic, method.stable):
        kernel = next(own for weight, own in network.pairs() if weight is method.head.kernel)
        np.testing.assert_array_equal(kernel[0], method.head.kernel[0])


def test_l2p_trains_prompts_alone_also_after_a_load_and_exports_them(transformer, tmp_path):
    path = transformer[0].partition("=")[2]
    learner = kcl.Learner.create(path, "l2p", input_range=(-1, 1), min_steps=10)
    learner.learn(named(range(2), 8))
    learner.save(tmp_path / "model")
    before = stored_state(learner)
    learner = kcl.Learner.load(tmp_path / "model")
    with pytest.raises(kcl.InputError, match="one class would teach it nothing"):
        learner.learn(named([2], 8))
    learner.learn(named(range(2, 4), 8))
    changed = [
        array.shape
        for name, array in stored_state(learner).items()
        if name.startswith("weights/") and (array != before[name]).any()
    ]
    assert sorted(changed) == [(10, 5, 16), (10, 16)]
    record = learner.export(tmp_path / "export", eval_data=named(range(4), 4, "test"))
    assert record["accuracy_loss"] == 0
    assert len(learner.predict(digits([0], 1)[0])) == 1


def test_l2p_refuses_a_backbone_without_tokens(tiny):
    with pytest.raises(kcl.InputError, match="needs a transformer"):
        run("l2p", tiny)


def test_a_frozen_attention_stays_frozen_in_a_backbone_that_trains(transformer):
    network = keras.saving.load_model(transformer[0].partition("=")[2])
    network.layers[-1].trainable = False
    options = {"input_range": (-1, 1), "freeze_backbone": False, "learning_rate": 0.1}
    learner = kcl.Learner.create(network, "finetune", min_steps=5, **options)
    learner.learn(named(range(2), 8))
    stored = stored_state(learner)
    same = [(stored[f"weights/{i}"] == old).all() for i, old in enumerate(network.get_weights())]
    assert same == [False] * 2 + [True] * 12
