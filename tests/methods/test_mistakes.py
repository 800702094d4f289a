"""A mistake in a user's method is refused by name, and never gives a plausible score."""

import keras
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


class NoStep(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        raise AssertionError("It trained.")


def test_a_head_that_nothing_trains_is_refused_before_the_first_step(run):
    with pytest.raises(kcl.InputError, match="never trained the head"):
        run(OwnClassifier, callbacks=[NoStep()])


def test_a_head_that_a_hook_could_have_set_is_refused_after_the_first_task(run):
    with pytest.raises(kcl.InputError, match="never trained the head"):
        run(type("Ending", (OwnClassifier,), {"end_task": lambda self, stream: None}))


def test_the_head_may_stay_untrained_if_another_classifier_predicts(run):
    result = run(OwnClassifier, classifier="class_means", tasks=1, width=32, epochs=5)
    assert result.scores["class_il"]["final_accuracy"] > 50


def with_part(name):
    class WithPart(Plain):
        def build_parts(self):
            super().build_parts()
            setattr(self, name, keras.layers.Dense(self.capacity + 1))

    return WithPart


@pytest.mark.parametrize("name", ["optimizer", "old", "backbone", "head"])
def test_a_part_under_a_name_of_kcls_is_refused(name, run):
    with pytest.raises(kcl.InputError, match=name):
        run(with_part(name))


@pytest.mark.parametrize("name", ["losses", "weights", "metrics", "loss", "teacher"])
def test_a_helper_under_a_name_of_kerass_is_refused(name, run):
    with pytest.raises(kcl.InputError, match=f"name {name}, which is taken"):
        run(type("Helped", (Plain,), {name: lambda self, batch: None}))


class CountsSteps(Plain):
    def build_parts(self):
        super().build_parts()
        self.steps = 0

    def after_step(self, batch):
        self.steps += 1


def test_a_step_may_not_change_a_plain_attribute(run):
    with pytest.raises(kcl.InputError, match=r"changes self\.steps"):
        run(CountsSteps, callbacks=[NoStep()])


class SwapsFunctions(Plain):
    def begin_task(self, stream):
        super().begin_task(stream)
        self.weigh = lambda term: len(stream.classes) * term

    def loss_terms(self, batch):
        return {name: self.weigh(term) for name, term in super().loss_terms(batch).items()}


def test_a_step_may_not_read_what_changes_and_cannot_be_saved(run):
    with pytest.raises(kcl.InputError, match=r"reads self\.weigh"):
        run(SwapsFunctions)
