import keras
import numpy as np
import pytest

from kcl.errors import Stopped
from kcl.nn.optimization import Group, OptimizerConfig
from tests.helpers import Interrupt, assert_same_arrays, last_checkpoint, tiny_flags, train


def after_a_step(config, gradients, **more):
    variables = [keras.Variable(np.float32(2)) for _ in gradients]
    group = Group(variables, config, config, variables[:1], **more)
    group.apply([keras.ops.array(each) for each in gradients], first_task=True)
    return [float(variable) for variable in variables]


def test_adamw_decays_apart_from_the_gradient():
    assert after_a_step(OptimizerConfig("adamw", 0.1, weight_decay=0.5), [3.0]) == pytest.approx(
        [1.8], 1e-4
    )
    assert after_a_step(OptimizerConfig("adam", 0.1, weight_decay=0.5), [3.0]) == pytest.approx(
        [1.9], 1e-4
    )


def test_clipping_goes_by_the_norm_of_the_whole_group():
    config = OptimizerConfig("sgd", 1.0, clip_norm=1.0)
    assert after_a_step(config, [3.0, 4.0], backbone_factor=0.5) == pytest.approx([1.7, 1.2])


def test_the_backbone_moves_at_its_own_rate_under_adam_too():
    moved = after_a_step(OptimizerConfig("adam", 0.1), [3.0, 3.0], backbone_factor=0.1)
    assert moved == pytest.approx([1.99, 1.9], 1e-4)


def test_the_rate_warms_up_and_then_follows_a_cosine():
    config = OptimizerConfig("sgd", 0.1, decay_epochs=[1], schedule="cosine", warmup_steps=2)
    assert config.factors(6) == pytest.approx([0.5, 1, 1, 0.85355, 0.5, 0.14645], 1e-4)
    assert config.rate(epoch=3) == 0.1


@pytest.mark.system
def test_all_together_resume_exactly_and_agree_on_two_devices(tiny, tmp_path):
    def run(name, *more, callbacks=()):
        flags = "--optimizer=adamw", "--learning_rate=0.01", "--weight_decay=0.1", "--clip_norm=0.1"
        flags += "--schedule=cosine", "--warmup_steps=3", "--backbone_rate_factor=0.5", "--tasks=2"
        train(
            tiny_flags(tiny, tmp_path / name, "er", "--steps_per_call=2", *flags, *more), *callbacks
        )
        return last_checkpoint(tmp_path / name).arrays

    unbroken = run("unbroken")
    assert unbroken["optimizer/network/1"] == pytest.approx(
        0.01 * (1 + np.cos(np.pi * 6 / 7)) / 2, 1e-4
    )
    with pytest.raises(Stopped):
        run("broken", callbacks=[Interrupt(13)])
    assert_same_arrays(run("broken"), unbroken)
    assert_same_arrays(run("mirrored", "--strategy=mirrored", "--devices=2"), unbroken, 1e-4)
