import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from kcl import InputError
from kcl.engine.phases import rates_by_step
from kcl.experiments.run_directory import RunDirectory
from kcl.pipelines.sources import Source
from kcl.store.checkpoints import Checkpoints
from tests.helpers import (
    assert_same_arrays,
    begin,
    build_run,
    digits,
    last_checkpoint,
    teach,
    tiny_flags,
    train,
)


@pytest.fixture(scope="module")
def lender(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lender")
    return folder, train(tiny_flags(tiny, folder, "napa_vq", "--base_epochs=3"))


def base_task(folder):
    checkpoints = Checkpoints(folder / "checkpoints")
    return checkpoints.load(checkpoints.base_task).arrays


def test_old_vectors_and_prototypes_are_bit_identical_after_later_tasks(lender):
    first, last = base_task(lender[0]), last_checkpoint(lender[0]).arrays
    for name in ("head/vectors", "prototypes/means"):
        assert first[name][:8].tobytes() == last[name][:8].tobytes()
        assert (first[name][8:] != last[name][8:]).any(axis=1).all()


def test_the_saved_state_is_the_same_size_whatever_the_images(lender, tiny, tmp_path):
    train(tiny_flags(tiny, tmp_path, "napa_vq", "--train_images_per_task=12"))
    few, many = (last_checkpoint(folder).arrays for folder in (tmp_path, lender[0]))
    assert {n: a.shape for n, a in few.items()} == {n: a.shape for n, a in many.items()}
    assert not any(array.dtype == np.uint8 or array.ndim > 2 for array in many.values())


def test_no_image_outlives_its_task(tiny, tmp_path):
    run = build_run(tiny_flags(tiny, tmp_path, "napa_vq"))
    for task in range(2):
        images, labels = digits([2 * task, 2 * task + 1], 10)
        images = images.copy()
        alive = weakref.ref(images)
        source = Source.from_array(images, labels.astype(np.int32), run.method.image_encoder.format)
        teach(run.runner, run.state.stream(source, task))
        del images, source
        for _ in range(3):  # TensorFlow lets go of a pipeline's functions in stages
            gc.collect()
        assert alive() is None


def test_a_later_stream_holds_its_own_images_alone(tiny, tmp_path):
    run = build_run(tiny_flags(tiny, tmp_path, "napa_vq"))
    seen = {
        image.tobytes() for b in run.stream(range(1, 2)).batches() for image in b.images.numpy()
    }
    assert seen == {image.tobytes() for image in digits([2, 3], 23)[0]}


def test_starting_from_a_base_task_equals_training_it(lender, tiny, tmp_path):
    folder, expected = lender
    results = train(tiny_flags(tiny, tmp_path, "napa_vq", f"--init_from={folder}"))
    assert results["timing"]["steps"] == expected["timing"]["steps"] - 15
    assert results["class_il"] == expected["class_il"]
    assert_same_arrays(last_checkpoint(tmp_path).arrays, last_checkpoint(folder).arrays)


def test_a_closed_form_method_borrows_the_backbone_alone(lender, tiny, tmp_path):
    results = train(tiny_flags(tiny, tmp_path / "run", "fecam", f"--init_from={lender[0]}"))
    assert results["timing"]["steps"] == 0
    run = build_run(tiny_flags(tiny, tmp_path / "frozen", "fecam", "--freeze_backbone"))
    for position, variable in enumerate(run.method.backbone.variables):
        variable.assign(base_task(lender[0])[f"backbone/{position}"])
    run.restore(None)
    run.train([])
    assert results["class_il"] == run.results()["class_il"]


@pytest.mark.parametrize(
    ("flags", "terms"),
    [
        (["--prototype_weight=1"], "dce na prototype_dce prototype_na"),
        (["--prototype_augmentation=gaussian"], "dce na prototype_dce prototype_na"),
        (["--prototype_augmentation=none"], "dce na"),
        (["--prototype_augmentation=none", "--noneighbourhood_adaptation"], "dce"),
    ],
)
def test_a_variant_gets_the_base_task_back_and_has_its_own_terms(
    flags, terms, lender, tiny, tmp_path
):
    run = build_run(tiny_flags(tiny, tmp_path, "napa_vq", f"--init_from={lender[0]}", *flags))
    run.restore(RunDirectory(tmp_path).checkpoints.newest())
    assert run.progress.tasks_done == 1
    begin(run.method, stream := run.stream(range(1, 2)))
    state, base = run.checkpoint().arrays, base_task(lender[0])
    np.testing.assert_array_equal(state["teacher/0"], base["backbone/0"])
    np.testing.assert_array_equal(state["prototypes/means"][:8], base["prototypes/means"][:8])
    assert state["old"].tolist() == [1, 1, 0, 0, 0, 0, 0, 0]
    logs = run.method.train_step(next(iter(stream.batches())))
    assert {name[5:] for name in logs if name[:5] == "loss/"} == {*terms.split(), "distillation"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["napa_vq", "--width=8"], "width was 16, is now 8"),
        (["napa_vq", "--class_order_seed=1"], "class_order_seed"),
        (["napa_vq", "--tasks=2"], "other classes"),
        (["pass"], "head/kernel"),
        (["fecam", "--width=8"], "width was 16, is now 8"),
        (["ridge", "--freeze_backbone", "--adapter_rank=2"], "adapter"),
    ],
)
def test_an_unsuitable_base_task_is_refused(flags, expected, lender, tiny, tmp_path):
    with pytest.raises(InputError, match=expected):
        train(tiny_flags(tiny, tmp_path, *flags, f"--init_from={lender[0]}"))


def test_optimizers_restart_with_each_task_on_schedules_of_their_own(tiny, tmp_path):
    run = build_run(
        tiny_flags(
            *(tiny, tmp_path, "napa_vq", "--protocol=offline", "--batch_size=20", "--epochs=1"),
            *("--base_optimizer=sgd", "--momentum=0.9", "--base_learning_rate=0.01"),
        )
    )
    method = run.method

    def rates(epoch):
        stream = replace(run.stream(range(1)), epochs=epoch + 1)
        return [rates_by_step(method, group, stream)[-1] for group in method.optimizer_groups]

    teach(run.runner, run.stream(range(1)))
    assert rates(0) == pytest.approx([0.01, 4])  # 5, capped for a task of two classes
    assert rates(45) == pytest.approx([0.001, 0.05])
    teach(run.runner, run.stream(range(1, 2)))
    assert rates(20) == pytest.approx([1e-4, 0.05])
    adam = method.optimizer_groups["backbone"].optimizer(first_task=False)
    moments = [variable for variable in adam.variables if len(variable.shape)]
    assert int(adam.iterations) == 2
    assert all(moment.numpy().any() for moment in moments)
    begin(method, run.stream(range(2, 3)))
    assert int(adam.iterations) == 0
    assert not any(moment.numpy().any() for moment in moments)
