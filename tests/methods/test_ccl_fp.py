import keras
import numpy as np
import pytest
import tensorflow as tf

from kcl.encoders.encoder import Encoder
from kcl.methods.replay.ccl_fp import propagate
from kcl.methods.replay.ccl_fp_plus import CclFpPlus, CclFpPlusOptions
from kcl.methods.variables import get_state, lasting_variables
from kcl.nn.losses import cosines, distances, supervised_contrastive
from kcl.pipelines.streams.batch import Batch
from tests.helpers import assert_same_arrays, build_run, tiny_flags

FEATURES = tf.constant([[0.0, 0], [3, 4], [6, 0]])
OLD_FEATURES = tf.constant([[0.0, 0], [3, 0], [6, 8]])
LABELS = tf.constant([0, 0, 1])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-6)


def test_worked_example_of_propagation():
    affinity = tf.nn.softmax(-0.1 * distances(FEATURES, OLD_FEATURES))
    close(affinity[0], [0.474226, 0.351316, 0.174458])
    close(
        propagate(FEATURES, OLD_FEATURES, affinity, 0.3),
        [[0.630209, 0.418700], [3.000000, 3.572904], [5.048513, 0.620135]],
    )


@pytest.mark.parametrize("xla", [False, True])
def test_worked_example_of_the_loss_and_its_gradient(xla):
    options = CclFpPlusOptions(
        propagation_weight=0.3,
        rehearsal_weight=0.5,
        supervised_weight=0.1,
        supervised_similarity="euclidean",
    )
    backbone = keras.Sequential([keras.Input((1, 1, 2)), keras.layers.Flatten()])
    method = CclFpPlus(Encoder(backbone), options, capacity=2)
    method.declare([0, 1])
    method.tasks_begun = 2
    method.head.kernel.assign(np.eye(2))
    method.head.bias.assign(np.zeros(2))
    method.teacher = lambda images: OLD_FEATURES

    @tf.function(jit_compile=xla, autograph=False)
    def step(features):
        with tf.GradientTape() as tape:
            tape.watch(features)
            terms = method.loss_terms(Batch(features[:, None, None], LABELS, {}))
            loss = terms["cross_entropy"] + terms["rehearsal"] + terms["supervised"]
        return terms, loss, tape.gradient(loss, features)

    terms, loss, gradient = step(FEATURES)
    close(terms["cross_entropy"], 2.017764)
    close(terms["rehearsal"], 0.5 * 1.044142)
    close(terms["supervised"], 0.1 * 0.668772)
    close(terms["self_affinity"].value, (0.474226 + 0.355913 + 0.258390) / 3)
    close(loss, 2.606712)
    close(gradient, [[-0.099665, 0.104489], [-0.142305, 0.170994], [0.207296, -0.247992]])


def test_worked_example_of_the_cosine_loss():
    features = tf.constant([[1.0, 0], [3, 4], [0, 2]])
    close(supervised_contrastive(cosines(features, features) / 0.1, LABELS), 1.064702)


@pytest.mark.parametrize("labels", [[0], [0, 1, 2], [0, 0, 1]])
def test_all_zero_features_and_rows_without_partners_stay_finite(labels):
    features = tf.zeros((len(labels), 4))
    with tf.GradientTape() as tape:
        tape.watch(features)
        loss = supervised_contrastive(cosines(features, features) / 0.1, tf.constant(labels))
    assert float(loss) == pytest.approx(np.log(2) if labels == [0, 0, 1] else 0)
    assert np.isfinite(tape.gradient(loss, features)).all()


def state_after(run):
    run.train([])
    return get_state(run.method, lasting_variables(run.method))


def test_zero_weights_give_exactly_er(tiny, tmp_path):
    zeros = ("--propagation_weight=0", "--rehearsal_weight=0", "--supervised_weight=0")
    assert_same_arrays(
        state_after(build_run(tiny_flags(tiny, tmp_path, "ccl_fp_plus", *zeros))),
        state_after(build_run(tiny_flags(tiny, tmp_path, "er"))),
    )
