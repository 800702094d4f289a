import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

from kcl.backend import winograd
from kcl.backend.tracing import fast_paths
from kcl.encoders.backbones import build_backbone
from kcl.encoders.files import save_model
from kcl.options.network import NetworkOptions
from kcl.pipelines.images.image_format import ImageFormat


def normal(*shape):
    return tf.random.stateless_normal(shape, [0, len(shape) + shape[0]])


def outputs_and_gradients(model, images):
    with tf.GradientTape() as tape:
        tape.watch(images)
        outputs = model(images, training=True)
        loss = tf.reduce_sum(tf.sin(outputs))
    gradients = tape.gradient(loss, [images, *model.trainable_weights])
    return [outputs, *gradients, *(weight.numpy() for weight in model.weights)]


def assert_equal_but_for_rounding(actual, expected):
    for left, right in zip(actual, expected, strict=True):
        assert np.linalg.norm(left - right) <= 2e-5 * np.linalg.norm(right)


@pytest.mark.parametrize(("side", "rows"), [(4, 3), (8, 1), (16, 2), (12, 2)])
def test_winograd_equals_the_plain_convolution(side, rows, monkeypatch):
    kernel = keras.initializers.GlorotUniform(0)
    layer = keras.layers.Conv2D(5, 3, padding="same", kernel_initializer=kernel)
    model, images = (
        keras.Sequential([keras.Input((side, side, 128)), layer]),
        normal(rows, side, side, 128),
    )
    expected, calls, convolve = outputs_and_gradients(model, images), [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *given: calls.append(1) or convolve(*given))
    with fast_paths(model):
        assert_equal_but_for_rounding(outputs_and_gradients(model, images), expected)
    model(images)
    assert len(calls) == 1


def test_fused_batch_norm_equals_the_layer_in_training_and_after():
    plain, fused = (
        keras.Sequential(
            [keras.Input((3, 3, 8)), keras.layers.BatchNormalization(momentum=0.5)], name="resnet18"
        )
        for _ in range(2)
    )
    images = 3 * normal(2, 3, 3, 8) + 1
    with fast_paths(fused):
        assert_equal_but_for_rounding(*(outputs_and_gradients(m, images) for m in (fused, plain)))
        assert_equal_but_for_rounding([fused(images)], [plain(images)])
        operations = tf.function(fused).get_concrete_function(images).graph.get_operations()
    assert "FusedBatchNormV3" in {operation.type for operation in operations}


def test_layers_are_stock_after_a_trace_and_a_save_waits_for_its_end(tmp_path):
    backbone = build_backbone(NetworkOptions(width=1), ImageFormat(8, 8, 1), seed=0)
    saving = threading.Thread(target=save_model, args=(backbone, tmp_path / "saved.keras"))
    with fast_paths(backbone, precision="mixed_bfloat16", replicas=2):
        saving.start()
        saving.join(timeout=0.5)
        assert saving.is_alive()
    saving.join()
    for model in (backbone, keras.saving.load_model(tmp_path / "saved.keras")):
        for layer in model.layers:
            assert not {"call", "convolution_op"} & vars(layer).keys()
            assert layer.dtype_policy.name == "float32"
            assert not getattr(layer, "synchronized", False)


@pytest.mark.parametrize(
    ("options", "shape", "features", "parameters"),
    [
        ({"backbone": "mlp"}, (28, 28, 1), 100, 89_610 - 1_010),
        ({}, (32, 32, 3), 512, 11_168_832),
        ({"stem": "imagenet"}, (224, 224, 3), 512, 11_176_512),
    ],
)
def test_backbones_have_the_published_sizes(options, shape, features, parameters):
    backbone = build_backbone(NetworkOptions(**options), ImageFormat(*shape), seed=0)
    assert backbone.output_shape == (None, features)
    assert sum(np.prod(weight.shape) for weight in backbone.trainable_weights) == parameters


@pytest.mark.parametrize("channels", [7, 15])  # one short of a vector of AVX2, and of AVX-512
def test_a_strided_pointwise_convolution_on_few_channels_has_the_right_gradient(channels):
    layer = keras.layers.Conv2D(14, 1, 2, use_bias=False)
    model, images = (
        keras.Sequential([keras.Input((16, 16, channels)), layer]),
        normal(16, 16, 16, channels),
    )
    with fast_paths(model):
        outputs, _, gradient, kernel = outputs_and_gradients(model, images)
        operations = tf.function(model).get_concrete_function(images).graph.get_operations()
    assert [op.get_attr("strides") for op in operations if op.type == "Conv2D"] == [[1, 1, 1, 1]]
    kept = images.numpy()[:, ::2, ::2]
    expected = kept @ kernel[0, 0], np.einsum("nhwc,nhwk->ck", kept, np.cos(outputs))
    assert_equal_but_for_rounding([outputs, gradient[0, 0]], expected)


class OwnConvolution(keras.layers.Conv2D):
    def call(self, images):
        return 2 * super().call(images)


class StandardisedConvolution(keras.layers.Conv2D):
    def convolution_op(self, images, kernel):
        centred = kernel - keras.ops.mean(kernel, axis=(0, 1, 2))
        return tf.nn.conv2d(images, centred, self.strides, "VALID")


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (OwnConvolution, (9, 9, 4)),
        (StandardisedConvolution, (9, 9, 4)),
        (keras.layers.Conv1D, (9, 4)),
    ],
)
def test_other_strided_pointwise_convolutions_avoid_the_stride_too(kind, shape):
    layer = kind(16, 1, 2, activation="tanh", bias_initializer="ones")
    model = keras.Sequential([keras.Input(shape), layer])
    images = normal(8, *shape)
    with fast_paths(model):
        outputs = model(images)
        operations = tf.function(model).get_concrete_function(images).graph.get_operations()
    assert [op.get_attr("strides") for op in operations if op.type == "Conv2D"] == [[1, 1, 1, 1]]
    assert_equal_but_for_rounding([outputs], [model(images)])
