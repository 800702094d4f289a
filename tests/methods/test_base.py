import keras
import numpy as np
import pytest

from kcl import InputError
from kcl.backend import convolutions
from kcl.engine.state import State
from kcl.engine.steps import StepRunner
from kcl.experiments.run_directory import RunDirectory
from kcl.methods.variables import get_state, lasting_variables
from tests.helpers import assert_same_arrays, begin, build_run, digits, teach, tiny_flags, train


def test_a_step_after_a_reload_leaves_the_teacher_alone(tiny, own_backbone, tmp_path):
    flags = tiny_flags(tiny, tmp_path, "ccl_fp", *own_backbone(), "--classes=4", "--tasks=2")
    train(flags)
    run = build_run(flags)
    run.restore(RunDirectory(tmp_path).checkpoints.newest())
    before = run.checkpoint().arrays
    run.method.train_step(next(iter(run.stream(range(1, 2)).batches())))
    after = run.checkpoint().arrays
    moved = {name for name in before if (before[name] != after[name]).any()}
    assert {"backbone/0", "backbone/3", "backbone/4"} <= moved  # a kernel and both statistics
    assert "teacher/4" in before
    assert not any(name.startswith("teacher") for name in moved)


@pytest.mark.parametrize("name", ["finetune", "napa_vq"])
def test_spare_capacity_changes_no_result_and_is_never_predicted(name, tiny, tmp_path):
    images, logits = digits(range(8), 3, "test")[0], []
    for capacity in (4, 9):
        run = build_run(
            tiny_flags(tiny, tmp_path, name, "--protocol=offline", "--epochs=2", "--batch_size=20")
        )
        encoder, options = run.method.image_encoder, run.method.options
        state = State.build(run.state.entry, encoder, options, [None] * capacity, seed=0)
        method = state.method
        runner = StepRunner(method, 10, xla=False)
        for task in range(2):
            teach(runner, state.stream(run.benchmark.tasks[task].train, task))
        logits.append(method(images).numpy())
    assert logits[1].argmax(axis=1).max() < 4
    np.testing.assert_allclose(logits[1][:, :4], logits[0], atol=1e-4)


def test_a_large_buffer_and_twenty_small_tasks_trace_twice(tiny, tmp_path):
    more = ("--stream=permuted", "--tasks=20", "--train_images_per_task=100", "--buffer_size=5000")
    run = build_run(tiny_flags(tiny, tmp_path, "er", *more, "--replay_batch_size=150"))
    traces, loss_terms = [], run.method.loss_terms
    run.method.loss_terms = lambda batch: traces.append(1) or loss_terms(batch)
    for stage in run.stages:
        teach(run.runner, run.stream(stage))
    assert len(traces) == 2
    assert len(run.memory) == 2000


def test_features_made_ahead_train_as_a_frozen_backbone_does(
    tiny, own_backbone, tmp_path, monkeypatch
):
    flags = tiny_flags(tiny, tmp_path, "ccl_fp_plus", *own_backbone(), "--freeze_backbone")
    states = []
    for needs_images in (False, True):
        run = build_run([*flags, "--classes=4", "--tasks=2"])
        if needs_images:
            monkeypatch.setattr(type(run.method), "takes_stored_features", False)
        assert (run.stream(range(1)).encode is None) == needs_images
        fresh = run.method.backbone.get_weights()
        run.train([])
        assert all(map(np.array_equal, fresh, run.method.backbone.get_weights()))
        states.append(get_state(run.method, lasting_variables(run.method)))
    assert_same_arrays(*states, 1e-5)


def test_a_base_task_is_lent_only_with_a_memory_that_the_borrower_could_have_made(tiny, tmp_path):
    small = ("--classes=4", "--tasks=2")
    train(tiny_flags(tiny, tmp_path / "er", "er", *small))

    def borrow(*flags):
        run = build_run(tiny_flags(tiny, tmp_path, *flags, *small, f"--init_from={tmp_path}/er"))
        run.restore(RunDirectory(tmp_path).checkpoints.newest())
        return run

    assert len(borrow("ccl_fp").memory) == 46
    for flags, lacking in ((["derpp"], "method"), (["er", "--buffer_size=9"], "buffer_size")):
        with pytest.raises(InputError, match=lacking):
            borrow(*flags)


def test_plain_fit_convolves_as_the_task_loop_does(tiny, own_backbone, tmp_path, monkeypatch):
    run = build_run(tiny_flags(tiny, tmp_path, "finetune", *own_backbone()))
    method, stream, calls, convolve = run.method, run.stream(range(1)), [], convolutions.convolve
    monkeypatch.setattr(
        convolutions, "convolve", lambda *given: calls.append(1) or convolve(*given)
    )
    images, counts = digits([0], 1)[0], []
    # Embedding traces a function of its own while fit is under way.
    embed = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: (counts.append(len(calls)), method.embed_now(images))
    )
    begin(method, stream)
    method.fit(stream.batches(), verbose=0, shuffle=False, callbacks=[embed])
    assert 0 < counts[0] < len(calls)
    assert not any("convolution_op" in vars(layer) for layer in method.backbone._flatten_layers())
