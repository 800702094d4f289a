"""Results of the NAPA-VQ and PASS authors' own functions, reproduced by our methods."""

import json
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from kcl.encoders.encoder import Encoder
from kcl.methods.exemplar_free.napa_vq import NapaVq, NapaVqOptions, refresh_edges
from kcl.methods.exemplar_free.pass_ import Pass
from kcl.methods.shared.rehearsal import RehearsalOptions, rotate
from kcl.nn.losses import Observed
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.streams.batch import Batch
from tests.helpers import ROOT

GOLDEN = json.loads((ROOT / "tests/data/napa_vq.json").read_text())
CONSTANTS = GOLDEN["constants"]
ROTATIONS = 4
SHARED_OPTIONS = {
    "logit_scale": CONSTANTS["tau"],
    "prototype_weight": CONSTANTS["lambda_1"],
    "feature_distillation_weight": CONSTANTS["lambda_2"],
}
OPTIONS = NapaVqOptions(
    neighbours=CONSTANTS["K"],
    edge_decay=CONSTANTS["epsilon"],
    edge_threshold=CONSTANTS["e_min"],
    neighbour_sharpness=CONSTANTS["alpha"],
    prototype_adaptation_weight=CONSTANTS["lambda_3"],
    **SHARED_OPTIONS,
)
SPARE_CLASSES = 2


@pytest.fixture(params=["eager", "xla"])
def run(request):
    def call(function, *arguments):
        if request.param == "xla":
            function = tf.function(function, jit_compile=True, autograph=False)
        return function(*arguments)

    return call


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def same_edges(actual, expected):
    actual = np.array(actual)[: len(expected), : len(expected)]
    close(actual, expected)
    np.testing.assert_array_equal(actual > 0, np.array(expected) > 0)


def floats(values):
    return tf.constant(values, tf.float32)


def fill(variable, values):
    grown = np.array(variable.numpy())
    grown[tuple(map(slice, np.shape(values)))] = values
    variable.assign(grown)


def make(method_class, options, classes, shape, old_classes=0):
    """A method with spare capacity, whose features are its flattened images."""
    backbone = keras.Sequential([keras.Input(shape), keras.layers.Flatten()])
    method = method_class(Encoder(backbone), options, classes + SPARE_CLASSES)
    method.declare(range(classes))
    method.learned.assign(method.class_mask(range(classes)))
    method.old.assign(method.class_mask(range(old_classes)))
    method.tasks_begun = 2 if old_classes else 1
    return method


def napa(case):
    rows, width = np.shape(case["coding_vectors"])
    method = make(NapaVq, OPTIONS, rows // ROTATIONS, (1, 1, width), case.get("num_old_classes", 0))
    fill(method.head.vectors, case["coding_vectors"])
    fill(method.graph.edges, case.get("edges_before", np.eye(rows)))
    return method


def differentiate(run, method, case, noise, variables, only=None):
    """The method's own `loss_terms`, with the case's rows in place of the rotated batch's."""
    labels = tf.constant(case["labels"])
    method.teacher = lambda images: floats(case["teacher_features"])
    feature_terms = type(method).feature_terms
    method.feature_terms = lambda features, _, noise: feature_terms(method, features, labels, noise)
    images = tf.zeros((1, *method.backbone.input_shape[1:]))

    def step(features):
        method.features = lambda images: features
        with tf.GradientTape() as tape:
            tape.watch(features)
            terms = method.loss_terms(Batch(images, labels[:1], noise))
            terms = {name: term for name, term in terms.items() if not isinstance(term, Observed)}
            loss = terms[only] if only else tf.add_n(list(terms.values()))
        return terms, loss, tape.gradient(loss, [features, *(v.value for v in variables)])

    return run(step, floats(case["features"]))


def check_adaptation(run, method, call):
    def edges_for_loss(features):
        squared = method.head(features)
        return refresh_edges(
            method.graph.edges,
            squared,
            method.present_labels(),
            neighbours=OPTIONS.neighbours,
            decay=OPTIONS.edge_decay,
            threshold=OPTIONS.edge_threshold,
        )

    same_edges(run(edges_for_loss, floats(call["features"])), call["edges_for_loss"])
    _, loss, gradients = differentiate(run, method, call, {}, [method.head.vectors], only="na")
    close(loss, call["loss_na"])
    close(gradients[0], call["grad_features"])
    close(gradients[1][: -SPARE_CLASSES * ROTATIONS], call["grad_coding_vectors"])
    same_edges(method.graph.edges.numpy(), call["edges_after"])


def test_golden_na_sequence(run):
    method = napa(GOLDEN["na_sequence"])
    for call in GOLDEN["na_sequence"]["calls"]:
        check_adaptation(run, method, call)


@pytest.mark.parametrize("name", ["na_prune_boundary", "na_fewer_than_k"])
def test_golden_na(run, name):
    check_adaptation(run, napa(GOLDEN[name]), GOLDEN[name])


def check_step(run, method, case, noise):
    terms, loss, gradients = differentiate(run, method, case, noise, [method.head.vectors])
    rows = len(case["coding_vectors"])
    close(terms["dce"], case["loss_dce"])
    close(terms["na"], case["loss_na"])
    close(loss, case["loss_total"])
    close(gradients[0], case["grad_features"])
    same_edges(method.graph.edges.numpy(), case["edges_after"])
    group = method.optimizer_groups["coding_vectors"]
    close(group.without_old_rows(gradients[1])[:rows], case["grad_coding_vectors"])
    group.optimizer(method.first_task).learning_rate = float(case["cv_learning_rate"])
    run(lambda: group.apply([gradients[1]], method.first_task))
    close(method.head.vectors.numpy()[:rows], case["coding_vectors_after"])
    return terms, gradients[1][:rows]


def test_golden_base_step(run):
    check_step(run, napa(GOLDEN["base_step"]), GOLDEN["base_step"], {})


def uniforms_for(choices, candidates):
    """The draws that make the method choose these."""
    pairs = zip(choices, candidates, strict=True)
    return floats([(list(among).index(choice) + 0.5) / len(among) for choice, among in pairs])


def class_uniforms(case, old_classes):
    classes = [label // ROTATIONS for label in case["drawn_labels"]]
    return uniforms_for(classes, [range(old_classes)] * len(classes))


def test_golden_incremental_step(run):
    case = GOLDEN["incremental_step"]
    least = OPTIONS.min_prototype_share
    noise = {
        "class": class_uniforms(case, case["num_old_classes"]),
        "partner": uniforms_for(case["drawn_neighbours"], case["neighbour_candidates"]),
        "share": (floats(case["drawn_gammas"]) - least) / (1 - least),
    }
    halfway, method = napa(case), napa(case)
    for each in (halfway, method):
        fill(each.prototypes.means, case["prototypes"])

    run(halfway.vector_terms, floats(case["features"]), tf.constant(case["labels"]))
    edges = halfway.graph.edges.numpy()
    same_edges(edges, case["edges_after_features"])
    candidates = [np.flatnonzero(edges[label]).tolist() for label in case["drawn_labels"]]
    assert candidates == case["neighbour_candidates"]
    rows, labels = run(halfway.augmented_prototypes, noise)
    close(rows, case["augmented_prototypes"])
    assert labels.numpy().tolist() == case["drawn_labels"]

    terms, unmasked = check_step(run, method, case, noise)
    close(unmasked, case["grad_coding_vectors_unmasked"])
    close(terms["distillation"] / CONSTANTS["lambda_2"], case["loss_kd"])
    close(terms["prototype_dce"] / CONSTANTS["lambda_1"], case["loss_dce_prototypes"])
    close(terms["prototype_na"] / CONSTANTS["lambda_3"], case["loss_na_prototypes"])


def test_golden_grow():
    case = GOLDEN["grow"]
    old = len(case["edges_before"]) // ROTATIONS
    total = old + case["num_new_classes"]
    method = make(NapaVq, OPTIONS, total, (1, 1, 1))
    method.active.assign(method.class_mask(range(old)))
    fill(method.graph.edges, np.ones(np.shape(case["edges_after"])))
    fill(method.graph.edges, case["edges_before"])
    method.declare(range(total))
    same_edges(method.graph.edges.numpy(), case["edges_after"])


def test_golden_predict(run):
    case = GOLDEN["predict"]
    logits = run(napa(case).call, floats(case["features"])[:, None, None])
    assert np.argmax(logits, axis=1).tolist() == case["predicted_classes"]


def end_task_on(method, images, classes):
    batch = floats(images), tf.constant(classes)
    method.end_task(
        SimpleNamespace(augmentation="flip", one_pass=lambda purpose, augmented, shard: [batch])
    )


def test_golden_rotation_and_prototypes(run):
    case = GOLDEN["rotation_and_prototypes"]
    images, classes = floats(case["images_nhwc"]), case["classes"]
    rows, labels = run(lambda x, y: rotate(x, y, ROTATIONS), images, tf.constant(classes))
    close(rows, case["rotated_images_nhwc"])
    assert labels.numpy().tolist() == [ROTATIONS * c + r for c in classes for r in range(ROTATIONS)]
    method = make(NapaVq, OPTIONS, max(classes) + 1, ImageFormat(*images.shape[1:]).shape)
    end_task_on(method, images, classes)
    close(method.prototypes.means.numpy()[: len(case["prototypes"])], case["prototypes"])


def test_golden_pass_statistics():
    case = GOLDEN["pass_statistics"]
    features, classes = np.array(case["features"])[:, None, None], case["classes"]
    method = make(Pass, RehearsalOptions(), max(classes) + 1, features.shape[1:])
    end_task_on(method, features, classes)
    close(method.prototypes.means.numpy()[: len(case["prototypes"])], case["prototypes"])
    close(method.prototypes.radius.numpy(), case["radius"])


def test_golden_pass_step(run):
    case = GOLDEN["pass_step"]
    (width, rows), old = np.shape(case["head_kernel"]), len(case["prototypes"])
    method = make(Pass, RehearsalOptions(**SHARED_OPTIONS), rows // ROTATIONS, (1, 1, width), old)
    fill(method.head.kernel, np.transpose(case["head_kernel"]))
    fill(method.head.bias, case["head_bias"])
    fill(method.prototypes.means, case["prototypes"])
    method.prototypes.radius.assign(case["radius"])
    noise = {"class": class_uniforms(case, old), "offset": floats(case["drawn_noise"])}
    variables = [method.head.kernel, method.head.bias]
    terms, loss, gradients = differentiate(run, method, case, noise, variables)
    close(terms["cross_entropy"], case["loss_ce"])
    close(terms["prototype_cross_entropy"] / CONSTANTS["lambda_1"], case["loss_ce_prototypes"])
    close(loss, case["loss_total"])
    close(gradients[0], case["grad_features"])
    close(np.transpose(gradients[1][:rows]), case["grad_head_kernel"])
    close(gradients[2][:rows], case["grad_head_bias"])
