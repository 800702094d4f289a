"""Groups of unlabelled photos."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kcl
from kcl.learner.scoring.grouping import KnownClass, clusters
from tests.web.conftest import Unlabelled


def colour_of(path):
    return Path(path).name.split("_")[0]


def test_groups_come_before_any_class_and_later_the_unknown_one_is_first(tmp_path):
    pile = Unlabelled(tmp_path)
    learner = pile.learner()
    features = learner.embed(pile.photos)
    groups = learner.suggest(pile.photos, count=3)
    assert sorted(colour_of(group.path) for group in groups) == ["blue", "green", "red"]
    assert all({*map(colour_of, group.members)} == {colour_of(group.path)} for group in groups)
    assert learner.class_names == []

    known = [group.path for group in groups if colour_of(group.path) != "green"]
    learner.learn((known, [*map(colour_of, known)]))
    np.testing.assert_array_equal(learner.embed(pile.photos), features)
    first, *others = learner.suggest(pile.photos, count=3)
    assert (colour_of(first.path), first.like) == ("green", None)
    assert [group.like for group in others] == [colour_of(group.path) for group in others]


@pytest.mark.parametrize("backbone", ["mlp", "patches"])
def test_suggesting_leaves_the_first_update_as_it_would_be(tmp_path, backbone):
    photos = sorted(Unlabelled(tmp_path).photos.iterdir())
    asked, fresh = (kcl.Learner.create(backbone, width=16) for _ in range(2))
    assert len(asked.suggest(photos[:9], count=2)) == 2
    for learner in (asked, fresh):
        learner.learn((photos, [*map(colour_of, photos)]))
    assert asked.predict(photos) == fresh.predict(photos)


def test_suggest_needs_files(tmp_path):
    with pytest.raises(kcl.InputError, match="files or folders"):
        Unlabelled(tmp_path).learner().suggest(np.zeros((2, 8, 8, 3), np.uint8))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 50), st.integers(1, 4), st.booleans())
def test_groups_hold_each_photo_once_even_among_copies(photos, count, levels, knows_a_class):
    features = np.random.default_rng(photos).integers(0, levels, (photos, 3)).astype(np.float32)
    known = {"a": KnownClass.of(features[:1])} if knows_a_class else {}
    groups = clusters(features, count, known)
    assert len(groups) <= count
    assert sorted(np.concatenate([group.members for group in groups])) == [*range(photos)]
