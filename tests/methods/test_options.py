"""Options that no other test sets. Each must do what its help says."""

from dataclasses import replace

import numpy as np
import pytest

from kcl.engine.phases import end_task
from tests.helpers import begin, build_run, first_batch, tiny_flags


@pytest.fixture
def second_task(tiny, tmp_path):
    """Makes a method in its second task, and that task's stream. No step has trained it."""

    def make(method, *flags):
        run = build_run(tiny_flags(tiny, tmp_path, method, *flags))
        first = run.stream(run.stages[0])
        begin(run.method, first)
        first.update_memory()
        end_task(run.method, first)
        if method in ("derpp", "fdr"):
            run.memory.values["logits"][:] = 0  # which steps would have recorded
        return run, run.stream(run.stages[1])

    return make


def terms_under(method, batch, **changes):
    batch = method.memory_values.begin_step(batch)
    before = method.options
    method.options = replace(before, **changes)
    terms = (method.current_phase.loss or method.loss_terms)(batch)
    method.options = before
    return {name: float(term) for name, term in terms.items() if name != "self_affinity"}


def drifted_batch(run, stream):
    """The task's first batch, for a network that has moved away from its teacher."""
    batch = first_batch(run, stream)
    random = np.random.default_rng(0)
    for weight in run.method.trainable_variables:
        weight.assign_add(random.normal(0, 0.1, weight.shape))
    return batch


@pytest.mark.parametrize(
    ("method", "weights"),
    [
        ("derpp", {"logit_weight": "logits", "label_weight": "replay_cross_entropy"}),
        ("lwf", {"distillation_weight": "distillation"}),
        ("ucir", {"less_forget_weight": "less_forget"}),
    ],
)
def test_a_weight_multiplies_its_own_term_and_no_other(method, weights, second_task):
    run, stream = second_task(method)
    batch = drifted_batch(run, stream)
    for option, term in weights.items():
        once, thrice = (terms_under(run.method, batch, **{option: value}) for value in (1.0, 3.0))
        assert once[term] > 0
        assert thrice == pytest.approx(once | {term: 3 * once[term]})


@pytest.mark.parametrize(
    ("method", "effects"),
    [
        (
            "ccl_fp_plus",
            {
                "propagation_sharpness": (5.0, "cross_entropy"),
                "contrastive_sharpness": (5.0, "rehearsal"),
                "cosine_temperature": (1.0, "supervised"),
            },
        ),
        ("lwf", {"distillation_temperature": (0.1, "distillation")}),
        ("ucir", {"ranking_margin": (1.5, "ranking"), "hard_negatives": (1, "ranking")}),
        ("sdc", {"triplet_margin": (1.0, "triplet")}),
    ],
)
def test_an_option_changes_its_own_term_and_no_other(method, effects, second_task):
    run, stream = second_task(method)
    batch = drifted_batch(run, stream)
    usual = terms_under(run.method, batch)
    for option, (value, term) in effects.items():
        changed = terms_under(run.method, batch, **{option: value})
        assert [name for name in usual if changed[name] != usual[name]] == [term]


def rates(group, first_task):
    return [group.rate(epoch, first_task) for epoch in range(4)]


def test_the_first_task_has_a_schedule_and_a_decay_of_its_own(tiny, tmp_path):
    flags = ["--decay_epochs=2", "--base_decay_epochs=1,3", "--decay_factor=0.5"]
    flags += ["--learning_rate=1", "--base_weight_decay=0.25"]
    method = build_run(tiny_flags(tiny, tmp_path, "finetune", *flags)).method
    group = method.optimizer_groups["network"]
    assert rates(group, first_task=True) == [1, 0.5, 0.5, 0.25]
    assert rates(group, first_task=False) == [1, 1, 0.5, 0.5]
    before = method.head.kernel.numpy()
    for first_task in (False, True):
        group.apply([0 * variable for variable in group.variables], first_task)
    np.testing.assert_allclose(method.head.kernel.numpy(), 0.75 * before, rtol=1e-6)


def test_coding_vectors_and_side_heads_have_schedules_of_their_own(tiny, outside, tmp_path):
    flags = "--coding_decay_every=2", "--coding_learning_rate=1"
    napa = build_run(tiny_flags(tiny, tmp_path, "napa_vq", *flags)).method
    assert rates(napa.optimizer_groups["coding_vectors"], False) == pytest.approx([1, 1, 0.1, 0.1])
    flags = f"--outside_dataset={outside}", "--side_decay_epochs=3"
    muc = build_run(tiny_flags(tiny, tmp_path, "muc", *flags)).method
    assert rates(muc.optimizer_groups["side_heads"], False) == pytest.approx([0.1, 0.1, 0.1, 0.01])
    assert rates(muc.optimizer_groups["network"], False) == pytest.approx([0.1] * 4)


def test_eeil_keeps_so_many_exemplars_and_balances_at_its_own_rate(second_task):
    run, stream = second_task("eeil", "--exemplars_per_class=3", "--balancing_rate_factor=0.5")
    assert np.bincount(run.memory.labels).tolist() == [3, 3]
    begin(run.method, stream)
    assert [phase.rate_factor for phase in run.method.phases(stream)] == [1, 0.5]


def test_sdcs_batches_come_in_runs_and_its_radius_decides_the_drift(second_task):
    run, stream = second_task("sdc", "--images_per_class=3")
    method = run.method
    drifted_batch(run, stream)
    assert [phase.images_per_class for phase in method.phases(stream)] == [3]
    before, moved = method.prototypes.means.numpy(), []
    for radius in (0.01, 100.0):
        method.prototypes.means.assign(before)
        method.options = replace(method.options, drift_radius=radius)
        method.compensate_drift(stream.source)
        moved.append((method.prototypes.means.numpy() - before)[:2])
    assert not np.allclose(*moved[0], atol=1e-3)  # each follows its nearest image
    np.testing.assert_allclose(*moved[1], atol=1e-4)  # both follow the mean of all


def test_without_the_graph_napa_vq_has_no_na_loss_and_vectors_can_start_at_means(second_task):
    flags = "--neighbourhood_adaptation=false", "--prototype_augmentation=gaussian"
    run, stream = second_task("napa_vq", *flags, "--coding_init=mean")
    batch = first_batch(run, stream)
    terms = run.method.loss_terms(batch)
    assert terms.keys() == {"dce", "prototype_dce", "distillation", "graph/mean_degree"}
    new_rows = slice(8, 16)
    vectors, means = run.method.head.vectors.numpy(), run.method.prototypes.means.numpy()
    np.testing.assert_array_equal(vectors[new_rows], means[new_rows])


def test_each_mixing_round_pairs_every_image_once(second_task):
    run, stream = second_task("il2a", "--mixing_rounds=7")
    batch = first_batch(run, stream)
    images, _ = run.method.with_mixed_classes(batch)
    assert batch.noise["partner"].shape == (7, 10)
    assert 10 + 10 < len(images) <= 10 + 7 * 10  # only pairs of two classes are kept


def test_gss_compares_with_so_many_stored_gradients(second_task):
    run, stream = second_task("gss", "--compared_gradients=3")
    batch = first_batch(run, stream)
    run.method.filled.assign(50)
    images, _ = run.method.draw(batch.noise["compare"])
    assert len(images) == 3


def test_hals_mean_feature_decays(tiny, tmp_path):
    run = build_run(tiny_flags(tiny, tmp_path, "hal", "--feature_mean_decay=0.75"))
    batch = first_batch(run, run.stream(run.stages[0]))
    run.method.loss_terms(batch)
    expected = 0.25 * run.method.embed_now(batch.images).mean(axis=0)
    np.testing.assert_allclose(run.method.feature_mean.numpy(), expected, atol=1e-6)


def test_fisher_information_comes_from_a_sample_and_decays(second_task):
    run, _ = second_task("ewc", "--fisher_images=5", "--fisher_decay=0.5")
    method = run.method
    assert method.image_encoder.passes().tolist() == [5, 5]
    once = method.fisher.get_weights()
    method.end_task(run.stream(run.stages[0]))
    for after, before in zip(method.fisher.get_weights(), once, strict=True):
        np.testing.assert_allclose(after, 1.5 * before, rtol=1e-5)


def test_anacp_draws_so_many_samples_of_each_class(second_task):
    run, _ = second_task(
        "anacp", "--projection_width=8", "--samples_per_class=6", "--freeze_backbone"
    )
    classifier = run.method.predicting_classifier
    drawn = classifier.pseudo_replay(classifier.kept[0].read().present())
    assert [len(samples) for samples, _ in drawn] == [6, 6]


@pytest.mark.parametrize(
    ("kernel_init", "deviation"),
    [("uniform", (3 * 9 * 8) ** -0.5), ("normal", (2 / (9 * 8)) ** 0.5)],
)
def test_a_resnets_kernels_start_as_asked(kernel_init, deviation, tiny, tmp_path):
    flags = "--backbone=resnet18", "--width=8", f"--kernel_init={kernel_init}"
    weights = build_run(
        tiny_flags(tiny, tmp_path, "finetune", *flags)
    ).method.backbone.get_weights()
    second_kernel = [weight for weight in weights if weight.ndim == 4][1]
    assert second_kernel.shape == (3, 3, 8, 8)
    assert second_kernel.std() == pytest.approx(deviation, rel=0.1)


def test_imbalance_gives_the_last_class_that_share_of_the_first_ones_images(tiny, tmp_path):
    tasks = build_run(tiny_flags(tiny, tmp_path, "finetune", "--imbalance=0.1")).benchmark.tasks
    counts = np.bincount(np.concatenate([task.train.labels for task in tasks]))
    assert (counts[0], counts[-1]) == (23, 2)
