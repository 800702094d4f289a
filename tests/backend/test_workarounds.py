"""Each workaround in kcl/backend has a test here that fails once it is no longer needed."""

import gc
import os
import subprocess
import sys
import tomllib
import weakref

import keras
import pytest
import tensorflow as tf
from packaging.requirements import Requirement
from packaging.version import Version

from tests.helpers import ROOT, not_on_tensorflow_2_20

# These depend on the processor or on timing, or would crash the process, so no test can show them.
SEEN_UP_TO_TENSORFLOW = {
    "convolutions.py: a strided 1x1 convolution of few channels overruns a buffer": "2.22",
    "convolutions.py: a convolution of one image is very slow": "2.22",
    "tracing.py: oneDNN fails to merge BatchNorm with some activations": "2.22",
    "replicas.py, workers.py: all_gather fails with one device a worker": "2.22",
    "tensorflow_internals.py: the kernel cache grows without end": "2.22",
    "python_readers.py: a read that meets the interpreter's end never returns": "2.22",
}


def release(version):
    return Version(version).release[:2]


@pytest.mark.parametrize("fault", SEEN_UP_TO_TENSORFLOW)
def test_a_fault_was_seen_on_this_tensorflow(fault):
    seen = release(SEEN_UP_TO_TENSORFLOW[fault])
    assert release(tf.__version__) <= seen, (
        "Try without the workaround, then delete it or raise this."
    )


def test_tensorflow_2_20_is_still_supported_and_so_pipelines_must_own_their_readers():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [wanted] = [
        each for each in map(Requirement, project["dependencies"]) if each.name == "tensorflow"
    ]
    assert "2.20.0" in wanted.specifier


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (tf.config.experimental, "is_op_determinism_enabled"),
        (tf.config, "is_op_determinism_enabled"),
        (tf.graph_util, "convert_variables_to_constants_v2"),
        (tf.data.Dataset, "inputs"),
        (keras.Layer, "flatten_layers"),
        (keras.Layer, "layers"),
        (keras.Layer, "clear_losses"),
        (keras.Layer, "inbound_nodes"),
        (keras.random, "global_seed_generator"),
    ],
)
def test_a_private_name_has_no_public_twin(owner, name):
    assert not hasattr(owner, name)


def test_kerass_batch_norm_does_not_use_the_fused_kernel():
    layer = keras.layers.BatchNormalization()
    layer.build((2, 4, 4, 8))
    traced = tf.function(lambda images: layer(images, training=True), autograph=False)
    graph = traced.get_concrete_function(tf.zeros((2, 4, 4, 8))).graph
    assert not any("FusedBatchNorm" in operation.type for operation in graph.get_operations())


def test_a_custom_gradient_keeps_its_graph_alive():
    def traced_graph(function):
        traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([]))
        return weakref.ref(traced.graph)

    custom = traced_graph(tf.custom_gradient(lambda x: (2 * x, lambda gradient: 2 * x * gradient)))
    plain = traced_graph(lambda x: 2 * x)
    gc.collect()
    assert plain() is None
    assert custom() is not None


def test_later_steps_of_a_data_set_hide_its_class_names_and_its_endlessness():
    dataset = tf.data.Dataset.range(2).repeat()
    dataset.class_names = ["a", "b"]
    assert not hasattr(dataset.prefetch(1), "class_names")
    assert dataset.filter(lambda _: True).cardinality() == tf.data.UNKNOWN_CARDINALITY


@pytest.mark.system
@not_on_tensorflow_2_20
def test_tensorflow_writes_to_stderr_as_it_loads_whatever_its_log_level():
    env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1"}
    code = "import tensorflow as tf; tf.config.list_physical_devices()"
    assert subprocess.run([sys.executable, "-c", code], env=env, capture_output=True).stderr
