"""Unlearning and merging equal teaching with just the right images."""

import shutil

import keras
import numpy as np
import pytest

import kcl
from kcl.pipelines.paths import cache_home
from kcl.store.versions import Store, page_name
from tests.helpers import ROOT, case, digits
from tests.learner.conftest import (
    KINDS,
    NAMES,
    assert_alike,
    files_in,
    named,
    new_learner,
    small_network,
    taught,
)

TEST = named(range(5), 6, "test")[0]


def random_parts(seed, count):
    """Uneven parts of five digits, each of which may lack some classes."""
    random, (images, labels) = np.random.default_rng(seed), named(range(5), 20)
    shares = {name: random.dirichlet(np.full(count, 0.7)) for name in NAMES}
    parts = np.array([random.choice(count, p=shares[name]) for name in labels])
    return [(images[parts == part], labels[parts == part]) for part in range(count)], random


def seeded_kinds(first_seed):
    kinds = enumerate([*KINDS, "ridge", "fecam"], first_seed)
    return [case(seed, kind, typical=kind == "ridge") for seed, kind in kinds]


@pytest.mark.parametrize(("seed", "kind"), seeded_kinds(0))
def test_a_wrong_batch_is_undone_wherever_it_came(seed, kind):
    (first, (images, _), last), random = random_parts(seed, 3)
    wrong = images, random.choice(NAMES[:6], len(images))
    batches = [first, last]
    batches.insert(seed % 3, wrong)
    learner = taught(*batches, **KINDS[kind])
    for rows in np.array_split(random.permutation(len(images)), 1 + seed % 2):
        learner.unlearn((images[rows], wrong[1][rows]))
    assert_alike(learner, taught(first, last, **KINDS[kind]))


@pytest.mark.parametrize(("seed", "kind"), seeded_kinds(20))
def test_learners_taught_apart_merge_into_one_taught_everything(seed, kind):
    parts, random = random_parts(seed, 2 + seed % 2)
    first, *others = (taught(parts[i], **KINDS[kind]) for i in random.permutation(len(parts)))
    for other in others:
        first.merge(other)
    assert_alike(first, taught(named(range(5), 20), **KINDS[kind]))


@pytest.mark.parametrize("kind", ["ridge", "simplecil", "fecam", "per_class"])
def test_two_names_for_one_thing_become_one_class(kind, tmp_path):
    images, labels = named(range(3))
    split = np.where((labels == "zero") & (np.arange(60) % 3 == 0), "nought", labels)
    learner = taught((images, split), **KINDS[kind])
    learner.merge_classes("nought", into="zero")
    learner.save(tmp_path)
    assert_alike(learner := kcl.Learner.load(tmp_path), taught((images, labels), **KINDS[kind]))
    assert learner.learn((images, split)).already_learned


@pytest.mark.parametrize("kind", ["ridge", "per_class"])
def test_single_images_are_left_with_no_spread(kind):
    learner = taught(named(range(3), 1), more := named(range(3), 9, skip=1), **KINDS[kind])
    learner.unlearn(more)
    assert_alike(learner, taught(named(range(3), 1), **KINDS[kind]))
    assert learner.predict(TEST)[0].novelty is None


def test_nothing_of_unlearned_images_stays_and_they_can_come_again(learner, tmp_path):
    learner.save(tmp_path / "before")
    predictions, batch = learner.predict(TEST), named(range(2, 4), 10, skip=40)
    learner.learn(batch, validation_fraction=0.3)
    learner.save(tmp_path / "model", keep_versions=5)
    encoder = learner._snapshot.model.method.image_encoder
    encoder.cache_features("shared")  # as a run on this backbone would
    cached = learner.embed(batch[0])[0].tobytes()
    [cache] = cache_home().glob("features/*.sqlite")
    assert cached in cache.read_bytes()
    encoder.cache_features(None)

    learner.unlearn(batch)
    learner.save(tmp_path / "model")
    assert cached not in cache.read_bytes()
    [version] = Store(tmp_path / "model").versions()
    now, then = (
        each.arrays(page_name(0)) for each in (version, Store(tmp_path / "before").version())
    )
    assert all(np.array_equal(now[name], then[name]) for name in then)
    for ours, theirs in zip(learner.predict(TEST), predictions, strict=True):
        assert (ours.score, ours.novelty) == pytest.approx((theirs.score, theirs.novelty), abs=2e-3)
    assert learner.learn(batch).known_images == 0


def test_what_was_never_learned_or_is_all_there_is_is_refused(tmp_path):
    known = named(range(3), 5)
    learner = taught(known)
    for data, message in [
        (named(range(3), 6), "does not hold.*image 5, image 11"),
        (named([3], 2)[0], "does not hold.*image 0, image 1"),
        ("0123456789abcdef", "does not hold.*example 0123456789abcdef"),
        ([], "Received none"),
        (known, "all that the learner knows"),
    ]:
        with pytest.raises(kcl.InputError, match=message):
            learner.unlearn(data)
    assert_alike(learner, taught(known))


@pytest.mark.parametrize(
    "create",
    [
        lambda: kcl.Learner.create("patches", width=4),
        lambda: new_learner(adapter_rank=2, min_steps=5),
        lambda: new_learner("fecam", freeze_backbone=False, min_steps=5),
    ],
)
def test_images_that_shaped_the_features_stay_and_later_ones_go(create):
    learner = create()
    learner.learn(named(range(2), 8))
    before = learner.predict(TEST)
    learner.learn(named([2], 8))
    with pytest.raises(kcl.InputError, match="cannot be taken out"):
        learner.unlearn(named([0], 2))
    learner.unlearn(named([2], 8))
    assert [p.score for p in learner.predict(TEST)] == pytest.approx(
        [p.score for p in before], abs=2e-3
    )


def test_gradient_steps_are_neither_undone_nor_merged(learner):
    trained = taught(named([4, 5], 4), method="er", min_steps=1)
    for refused in (
        lambda: trained.unlearn(named([4], 1)),
        lambda: trained.relabel(named([4], 1), "five"),
        lambda: trained.merge_classes("four", "five"),
        lambda: learner.merge(trained),
    ):
        with pytest.raises(kcl.InputError, match="would not be exact: er learns"):
            refused()


def test_unlike_learners_do_not_merge():
    options, other = KINDS["ranpac"], named([4], 3)
    learner = taught(named(range(2), 5), **options)
    changed = keras.Sequential([small_network(), keras.layers.ReLU()])
    rectified = kcl.Learner.create(changed, input_range=(0, 1), **options)
    rectified.learn(other)
    for unlike, message in [
        (rectified, "backbones"),
        (taught(other, input_range=(-1, 1), **options), "preprocessing"),
        (taught(other, seed=1, **options), "projections differ"),
        (taught(other, square_roots=True, **options), "square_roots is false here and true there"),
        (taught(other), "method is ranpac here and discriminant there"),
        (taught((other[0], ["Zero"] * 3), **options), "differ only in case"),
        ("a/folder", "Expected a Learner"),
    ]:
        with pytest.raises(kcl.InputError, match=message):
            learner.merge(unlike)
    assert len(learner.history) == 1


def test_a_merged_learner_scores_both_parts_and_unlearns_either(learner):
    other, theirs = new_learner(), named(range(2, 6), 20, skip=40)
    other.learn(theirs, validation_fraction=0.3)
    other.forget("five")
    learner.merge(other)
    assert learner.evaluate().counts == {"one": 9, "two": 15, "zero": 9, "four": 6, "three": 6}
    assert learner.predict(TEST)[0].novelty is not None
    learner.unlearn(named([3], 20, skip=40))
    assert learner.image_counts == {"one": 21, "two": 35, "zero": 21, "four": 14}


def test_a_format_1_learner_does_what_its_data_allows(tmp_path):
    shutil.copytree(ROOT / "tests/stored/v1/learners/fecam_shared", tmp_path / "old")
    stored, (ours, theirs) = files_in(tmp_path), (kcl.Learner.load(tmp_path / "old") for _ in "ab")
    assert ours.image_counts == {"0": 6, "2": 6, "3": 8}
    with pytest.raises(kcl.InputError, match="no record of the single images"):
        ours.unlearn(digits([3], 2))
    with pytest.raises(kcl.InputError, match="so they may share some"):
        ours.merge(theirs)
    ours.learn(digits([3, 4], 3, skip=20))
    for learner in (ours, theirs):
        learner.learn(digits([2], 2, skip=20))
    ours.unlearn(digits([3, 4], 3, skip=20))
    assert_alike(ours, theirs)
    ours.unlearn(digits([2], 2, skip=20))
    ours.unlearn(digits([3], 8))
    ours.merge_classes("0", into="2")
    assert ours.image_counts == {"2": 12}
    ours.rename("2", "even")
    ours.merge(theirs)
    assert ours.image_counts == {"even": 12, "0": 6, "2": 8, "3": 8}
    assert ours.export(tmp_path / "onnx", format="onnx")["version"] is None
    assert files_in(tmp_path / "old") == stored
