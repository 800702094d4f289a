"""Which files of a folder become which classes and splits."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcl import InputError
from kcl.pipelines import limits
from kcl.pipelines.datasets.layouts import list_splits
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images.image_format import FormatRequest
from tests.helpers import digits, write_folder


def tree(root, files):
    for name in files.split() if isinstance(files, str) else files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def counts(root, **options):
    splits = list_splits(root, **options)
    return [{name: len(files) for name, files in split.items()} for split in splits.values()]


@given(
    st.sampled_from(["train", "Training", "TRAIN"]),
    st.sampled_from(["test", "Testing", "val", "validation", "valid", "Eval"]),
    st.sampled_from(["{}", "{}_set", "{}set", "seg_{}", "{}2017", "cars-{} data", "my.{}.images"]),
    st.dictionaries(
        st.sampled_from(["a", "train", "test tube", "花"]), st.integers(1, 3), min_size=2
    ),
    st.sampled_from(["", "2024/", "x/train/"]),
)
def test_splits_are_found_under_any_usual_spelling(train, test, pattern, sizes, nesting):
    files = [f"{name}/{nesting}{n}.png" for name, size in sizes.items() for n in range(size)]
    with tempfile.TemporaryDirectory() as folder:
        tree(Path(folder, pattern.format(train)), files)
        tree(Path(folder, pattern.format(test)), files[:1])
        assert counts(tree(Path(folder), "README.txt")) == [sizes, {next(iter(sizes)): 1}]


@pytest.mark.parametrize(
    "files",
    [
        "freight_train/2023/1.png test_tube/lab/1.png",
        "train/1.png test_tube/1.png",
        "contest/a/1.png restraint/a/1.png",
        "train/1.png test/1.png bus/1.png",
    ],
)
def test_a_splits_word_in_a_class_name_makes_no_split(files, tmp_path):
    assert counts(tree(tmp_path, files)) == [{file.split("/")[0]: 1 for file in files.split()}]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("zip/a/1.png zip/b/1.png", "zip is the only folder"),
        ("zip/a/1.png zip/b/1.png zip/cover.jpg", "zip is the only folder"),
        ("zip/train/a/1.png zip/test/a/1.png", "zip is the only folder"),
        ("train/zip/a/1.png test/zip/a/1.png", "zip is the only folder"),
        ("TrainSet/1.png TestSet/1.png", "splits and not classes"),
        ("val/a/1.png test/a/1.png", "splits and not classes"),
        ("train_1/a/1.png train_2/a/1.png test/a/1.png", "also train_2"),
        ("seg_train/a/1.png seg_test/a/1.png seg_pred/1.png", "also seg_pred"),
    ],
)
def test_a_doubtful_layout_is_refused_by_name(files, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        list_splits(tree(tmp_path, files))


def test_a_folder_above_all_of_a_tables_images_names_no_split(tmp_path):
    photos = write_folder(tmp_path / "test_run", digits([0], 3)[0], ["a", "b", "test"])
    rows = ["path,label", "a/0.png,x", f"{photos}/b/1.png,y", f"{photos}/test/2.png,y"]
    (photos / "labels.csv").write_text("\n".join(rows))
    data = load(photos / "labels.csv", FormatRequest())
    assert (len(data.train), len(data.test)) == (2, 1)


def test_a_lone_class_may_be_nested_if_it_is_known(tmp_path):
    assert counts(tree(tmp_path, "rose/may/1.png rose/june/1.png"), known=["rose"]) == [{"rose": 2}]


@pytest.mark.parametrize("link", ["all", "a/all", "a/deep/all", "c/all"])
@pytest.mark.parametrize("target", [".", "data"])
def test_a_link_up_the_tree_brings_nothing(link, target, tmp_path):
    root = tree(tmp_path, "data/a/deep/1.png data/b/1.png elsewhere/1.png") / "data"
    (root / "c").symlink_to(tmp_path / "elsewhere")
    (root / link).symlink_to(tmp_path / target)
    assert counts(root) == [{"a": 1, "b": 1, "c": 1}]


def test_too_many_classes_are_refused_before_any_is_listed(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "classes", 2)
    with pytest.raises(InputError, match="over 2 classes"):
        list_splits(tree(tmp_path, "a/1.png b/1.png c/1.png"))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            "a/train/1.png a/test/2.png b/train/3.png",
            {"train": {"a": 1, "b": 1}, "test": {"a": 1}},
        ),
        (
            "train/a/1.png train/b/1.png valid/a/2.png test/b/3.png",
            {"train": {"a": 1, "b": 1}, "validation": {"a": 1}, "test": {"b": 1}},
        ),
        ("train/a/1.png train/b/1.png test/unknown/2.png", {"train": {"a": 1, "b": 1}, "test": {}}),
        ("train/a/1.png train/b/1.png val/2.png", {"train": {"a": 1, "b": 1}, "validation": {}}),
    ],
)
def test_each_image_stays_in_its_split(files, expected, tmp_path):
    splits = list_splits(tree(tmp_path, files))
    sizes = {split: {name: len(of) for name, of in splits[split].items()} for split in splits}
    assert sizes == expected
