"""A mistake in a user's method is refused by name, and never gives a plausible score."""

import keras
import numpy as np
import pytest
from keras import ops

import kcl
from tests.methods.test_own_code import Plain


@pytest.fixture
def run(tiny):
    settings = {"dataset": tiny, "tasks": 4, "backbone": "mlp", "width": 8, "xla": False}
    return lambda method, **options: kcl.run(
        method=method, augmentation="none", verbose=False, **settings | options
    )


class OwnClassifier(Plain):
    def build_parts(self):
        super().build_parts()
        self.classifier = keras.layers.Dense(self.capacity)

    def loss_terms(self, batch):
        logits = self.classifier(self.features(batch.images))
        losses = ops.sparse_categorical_crossentropy(batch.labels, logits, from_logits=True)
        return {"cross_entropy": ops.mean(losses)}


def test_a_head_that_nothing_trained_gives_no_score(run):
    with pytest.raises(kcl.InputError, match="never trained the head"):
        run(OwnClassifier)


def test_the_head_may_stay_untrained_if_another_classifier_predicts(run):
    result = run(OwnClassifier, classifier="class_means", tasks=1, width=32, epochs=5)
    assert result.scores["class_il"]["final_accuracy"] > 50


def with_part(name):
    class WithPart(Plain):
        def build_parts(self):
            super().build_parts()
            setattr(self, name, keras.layers.Dense(self.capacity))

    return WithPart


@pytest.mark.parametrize("name", ["predictor", "average", "groups", "optimizer", "head"])
def test_a_part_under_a_name_of_kcls_is_refused(name, run):
    with pytest.raises(kcl.InputError, match=name):
        run(with_part(name))


@pytest.mark.parametrize("name", ["losses", "weights", "metrics"])
def test_a_helper_under_a_name_of_kerass_is_refused(name, run):
    with pytest.raises(kcl.InputError, match=f"name {name}, which is taken"):
        run(type("Helped", (Plain,), {name: lambda self, batch: None}))


def counting(start, advance, *, in_the_step):
    class Counting(Plain):
        def build_parts(self):
            super().build_parts()
            self.done = start()

        def loss_terms(self, batch):
            offset = 0.0 * ops.sum(ops.array(self.done, "float32")) if in_the_step else 0.0
            return {name: term + offset for name, term in super().loss_terms(batch).items()}

        def end_task(self, stream):
            advance(self)

    return Counting


CHANGES = {
    "number": (int, lambda method: setattr(method, "done", method.done + 1)),
    "list": (lambda: [0], lambda method: method.done.append(1)),
    "array": (lambda: np.zeros(2), lambda method: np.add(method.done, 1, out=method.done)),
    "tensor": (lambda: ops.zeros(2), lambda method: setattr(method, "done", method.done + 1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_step_is_not_used_after_an_attribute_that_it_read_has_changed(change, run):
    with pytest.raises(kcl.InputError, match=r"reads self\.done"):
        run(counting(*CHANGES[change], in_the_step=True))


def test_an_attribute_may_change_if_the_step_does_not_read_it(run):
    result = run(counting(*CHANGES["number"], in_the_step=False))
    assert result.scores == run(Plain).scores


def test_an_attribute_may_be_set_again_to_the_same_value(run):
    same = counting(int, lambda method: setattr(method, "done", np.ones(2)), in_the_step=True)
    assert run(same).scores == run(Plain).scores
