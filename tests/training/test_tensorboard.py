import io

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from kcl.engine.callbacks.pictures import confusion_shares
from kcl.engine.callbacks.tensorboard import TensorBoard
from tests.helpers import last_checkpoint, tiny_flags, train


@pytest.mark.figures
def test_what_tensorboard_shows(tiny, tmp_path):
    arrays = dict(np.load(tiny))
    names = np.array(["$\\frac$", "<b>", "花", "[red]", "a b", "é", "6", "7"])
    np.savez(
        tmp_path / "named.npz", **arrays | {y: names[arrays[y]] for y in ("y_train", "y_test")}
    )
    flags = ("--epochs=2", "--decay_epochs=1", "--base_coding_learning_rate=0.25")
    results = train(tiny_flags(tmp_path / "named.npz", tmp_path / "run", "napa_vq", *flags))
    folder = tmp_path / "run/tensorboard"
    events = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()

    def curve(tag):
        return [float(make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)]

    scores = results["class_il"]
    matrix = np.array(scores["accuracy_matrix"], float)
    assert curve("class_il_accuracy/task_02") == pytest.approx(matrix[1:, 1])
    assert curve("class_il_forgetting/task_01")[0] == pytest.approx(matrix[0, 0] - matrix[1, 0])
    assert curve("class_il/forgetting") == pytest.approx(scores["forgetting_curve"][1:])
    assert curve("class_il/new_task_accuracy") == pytest.approx(scores["new_task_accuracy"])
    assert curve("class_il/old_tasks_accuracy")[-1] == pytest.approx(matrix[-1, :-1].mean())
    terms = ("dce", "na", "prototype_dce", "prototype_na", "distillation")
    assert curve("loss/total")[-1] == pytest.approx(
        sum(curve(f"loss/{t}")[-1] for t in terms), 1e-5
    )
    assert curve("learning_rate/backbone")[-3::2] == pytest.approx([1e-3, 1e-4])
    assert curve("learning_rate/coding_vectors")[0] == 0.25
    assert min(curve("graph/mean_degree") + curve("throughput/steps_per_second")) > 0
    assert set(events.PluginTagToContent("images")) == {
        *("accuracy_matrix/class_il", "accuracy_matrix/task_il"),
        *("confusion_matrix", "neighbourhood_graph"),
    }
    width, height, png = make_ndarray(events.Tensors("confusion_matrix")[-1].tensor_proto)
    assert Image.open(io.BytesIO(png)).size == (int(width), int(height)) == (550, 450)
    assert b"napa_vq" in b"".join(events.PluginTagToContent("hparams").values())
    assert np.loadtxt(folder / "features.tsv").shape == (80, 16)
    labels = (folder / "labels.tsv").read_text("utf-8").splitlines()[1:]
    assert {line.split("\t")[0] for line in labels} == set(names)


def test_events_are_flushed_for_checkpoints_and_not_for_calls(tiny, tmp_path, monkeypatch):
    flushes, flush = [], TensorBoard.flush
    monkeypatch.setattr(TensorBoard, "flush", lambda self: flushes.append(1) or flush(self))
    results = train(tiny_flags(tiny, tmp_path, "er", "--tasks=2", "--steps_per_call=1"))
    assert len(flushes) == 4  # after each task's last step, and after its evaluation
    events = EventAccumulator(str(tmp_path / "tensorboard"), tensor_size_guidance={"scalars": 0})
    assert len(events.Reload().Tensors("loss/total")) == results["timing"]["steps"] == 20
    [path] = tmp_path.glob("tensorboard/events.*")
    assert last_checkpoint(tmp_path).progress.event_file_sizes == {path.name: path.stat().st_size}


def test_a_confusion_matrix_of_many_classes_is_no_larger_than_its_picture():
    assert confusion_shares(np.array([[0, 0], [0, 1], [1, 1]]), 2).tolist() == [[50, 50], [0, 100]]
    labels = np.arange(50_000)
    shares = confusion_shares(np.stack([labels, labels[::-1]], axis=1), len(labels))
    np.testing.assert_array_equal(shares, 100 * np.eye(1000)[::-1])
