"""One learner in several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import pytest

import kcl
from kcl.backend import graph
from tests.learner.conftest import named, new_learner

IMAGES = named(range(3), 2, "test")[0]


class AtTheEnd(keras.callbacks.Callback):
    def __init__(self, work):
        super().__init__()
        self.on_train_end = lambda logs=None: work()


def test_no_thread_sees_or_saves_the_weights_of_an_update_that_is_rejected(tmp_path):
    learner = new_learner("finetune", freeze_backbone=False, learning_rate=0.02, min_steps=50)
    learner.learn(named(range(3)))
    before, seen = learner.predict(IMAGES), []

    def look():
        with ThreadPoolExecutor() as pool:
            seen.append(pool.submit(learner.predict, IMAGES).result(60))
            pool.submit(learner.save, tmp_path).result(60)

    with pytest.raises(kcl.UpdateRejected):
        learner.learn(
            named([3, 4]),
            eval_data=named(range(3), 20, "test"),
            max_forgetting=1,
            callbacks=[AtTheEnd(look)],
        )
    assert seen == [before] == [kcl.Learner.load(tmp_path).predict(IMAGES)]


def test_a_change_from_another_thread_waits_and_one_from_within_is_refused(learner):
    other = threading.Thread(target=learner.rename, args=["one", "uno"])

    def interfere():
        other.start()
        other.join(0.2)
        with pytest.raises(kcl.InputError, match="within its own update"):
            learner.forget("two")

    learner.learn(named([3], 4), callbacks=[AtTheEnd(interfere)])
    other.join()
    assert learner.class_names == ["uno", "two", "zero", "three"]


def test_first_predictions_from_several_threads_trace_once(learner, tmp_path, monkeypatch):
    learner.save(tmp_path)
    loaded, traced, traces = kcl.Learner.load(tmp_path), graph.traced, []
    expected, start = learner.predict(IMAGES), threading.Barrier(6)
    monkeypatch.setattr(graph, "traced", lambda *given: traces.append(1) or traced(*given))

    def predict(_):
        start.wait()
        return loaded.predict(IMAGES)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(predict, range(6))) == [expected] * 6
    assert len(traces) == 2  # the backbone and the classifier
