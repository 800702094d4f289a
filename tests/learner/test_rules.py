"""The catalogue's rules, on NumPy alone: photos, their sightings, and people's decisions."""

import shutil

import numpy as np
import pytest
from PIL import Image

import kcl
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.delivery import Delivery
from kcl.learner.catalogue.labelling import restated
from kcl.learner.catalogue.origins import Origin
from kcl.learner.catalogue.statements import decided, without_update
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images.image_format import FormatRequest


def photo(number):
    return np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)


def put(folder, **numbers_by_class):
    for name, numbers in numbers_by_class.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            Image.fromarray(photo(number)).save(folder / name / f"{number}.png")
    return folder


class Kept:
    """A catalogue that is kept up without a model."""

    def __init__(self, *sources):
        self.catalogue, self.updates = Catalogue(), 0
        for source in sources:
            self.learn(source)

    def learn(self, given, syncing=False):
        data = load(given, FormatRequest(), held_out=("validation", "test"))
        delivery = Delivery.of(data, Origin.of(given, data.train.paths()), self.catalogue)
        self.updates += 1
        self.take(delivery.arrivals(self.updates, shapes_features=False, syncing=syncing).after)

    def sync(self, folder):
        self.learn(folder, syncing=True)

    def take(self, after):
        self.change = Change(self.catalogue, after).settled()
        self.catalogue = self.change.after

    def row(self, number):
        data = load((photo(number)[None], ["any"]), FormatRequest())
        [row] = self.catalogue.find(Delivery.of(data, Origin("batch"), Catalogue()).rows.digests)
        return row

    def restate(self, number, record_after):
        rows = self.catalogue.rows[np.array([self.row(number)])]
        self.take(restated(self.catalogue, {int(rows.digests[0]): record_after(rows.records[0])}))

    def decide(self, number, name):
        self.restate(number, lambda record: decided(record, name, self.catalogue.classes))

    def rename(self, name, new_name):
        classes = self.catalogue.classes
        self.catalogue = self.catalogue.with_classes(classes.renaming(classes.ids[name], new_name))

    def label(self, number):
        row = self.row(number)
        label = self.catalogue.rows.labels[row]
        return "gone" if row < 0 else "aside" if label < 0 else self.catalogue.classes.names[label]

    def paths(self):
        return {self.catalogue.path_of(row) for row in range(len(self.catalogue))}


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "photos", a=range(4), b=range(4, 8))


@pytest.fixture
def kept(folder):
    """Photo 0 lies in a, and has been corrected to b."""
    kept = Kept(folder)
    kept.decide(0, "b")
    return kept


def test_a_change_holds_the_rows_that_differ(kept):
    assert (kept.change.removed.rows.labels.tolist(), kept.change.added.rows.labels.tolist()) == (
        [0],
        [1],
    )


def renaming_the_class(kept, folder):
    kept.rename("a", "c")
    (folder / "a").rename(folder / "c")


def renaming_the_file(kept, folder):
    (folder / "a/0.png").rename(folder / "a/other.png")


def agreeing_in_a_table(kept, folder):
    kept.learn({"path": [str(folder / "a/0.png")], "label": ["b"]})


def moving_the_folder(kept, folder):
    return folder.rename(folder.with_name("moved"))


def copying_the_folder(kept, folder):
    return shutil.copytree(folder, folder.with_name("copy"))


def moving_the_file_to_another_folder(kept, folder):
    (folder / "a/0.png").unlink()
    return put(folder.with_name("archive"), a=[0, 20], b=[21])


def making_it_a_training_split(kept, folder):
    folder.rename(folder.with_name("aside"))
    folder.mkdir()
    folder.with_name("aside").rename(folder / "train")


@pytest.mark.parametrize(
    "edit",
    [
        renaming_the_class,
        renaming_the_file,
        agreeing_in_a_table,
        moving_the_folder,
        copying_the_folder,
        moving_the_file_to_another_folder,
        making_it_a_training_split,
    ],
)
def test_a_correction_outlasts(edit, kept, folder):
    kept.sync(edit(kept, folder) or folder)
    assert kept.label(0) == "b"


def test_the_newest_statement_gives_the_label(kept, folder, tmp_path):
    (folder / "a/0.png").rename(put(folder, c=[]) / "c/0.png")
    kept.sync(folder)
    assert kept.label(0) == "c"
    other = put(tmp_path / "other", a=[20, 21], d=[0])
    kept.learn(other)
    kept.learn(folder)
    assert kept.label(0) == "d"
    shutil.rmtree(other / "d")
    kept.sync(other)
    assert kept.label(0) == "c"


def test_undoing_an_update_lets_what_it_replaced_stand_again(folder):
    kept = Kept(folder)
    (folder / "a/0.png").rename(folder / "b/0.png")
    kept.learn(folder)
    kept.restate(0, lambda record: without_update(record, 2))
    assert (kept.label(0), kept.catalogue.path_of(kept.row(0))) == ("a", str(folder / "b/0.png"))


def test_a_batch_that_agrees_does_not_let_an_earlier_one_undo_a_correction():
    images = np.stack([photo(number) for number in range(4)])
    kept = Kept((images, list("aabb")))
    kept.decide(0, "b")
    kept.learn((images, list("babb")))
    kept.learn((images, list("aabb")))
    assert kept.label(0) == "b"


@pytest.mark.parametrize("settled_by", ["decision", "source"])
def test_a_conflict_keeps_its_row_until_it_is_settled(settled_by, folder):
    kept = Kept(put(folder, b=[1]))
    assert kept.label(1) == "aside"
    if settled_by == "decision":
        kept.decide(1, "b")
    else:
        (folder / "a/1.png").unlink()
    kept.sync(folder)
    assert kept.label(1) == "b"


def test_a_removed_photo_stays_out_until_it_is_relabelled(kept, folder):
    kept.decide(1, None)
    (folder / "a/1.png").rename(folder / "b/1.png")
    kept.sync(folder)
    assert kept.label(1) == "aside"
    kept.decide(1, "a")
    assert kept.label(1) == "a"


def test_a_photo_goes_with_its_last_sighting(kept, folder, tmp_path):
    other = put(tmp_path / "other", a=[1, 20, 21, 22])
    kept.learn(other)
    for each, label in ((folder, "a"), (other, "gone")):
        (each / "a/1.png").unlink()
        kept.sync(each)
        assert kept.label(1) == label


def test_what_cannot_be_read_stays(tmp_path):
    root = tmp_path / "photos"
    put(root / "train", a=range(4), b=range(4, 8))
    put(root / "test", a=[8], b=[9])
    (root / "train/c").symlink_to(put(tmp_path / "disk", c=[10]) / "c")
    kept = Kept(root)
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    put(root / "valid", a=[11])
    (root / "test/b/9.png").unlink()
    (root / "test/b").rmdir()
    kept.sync(root)
    assert [*map(kept.label, (8, 9, 10, 11))] == ["a", "gone", "c", "a"]


def test_a_moved_folder_is_followed_with_what_it_has_lost(kept, folder):
    moved = folder.rename(folder.with_name("moved"))
    (moved / "a/1.png").unlink()
    kept.sync(moved)
    assert kept.paths() == set(map(str, moved.rglob("*.png")))
    for file in list(moved.rglob("*.png"))[2:]:
        file.unlink()
    put(moved, a=[30], b=[31])
    with pytest.raises(kcl.InputError, match="lost 5 of its 7"):
        kept.sync(moved.rename(folder))


def test_held_out_photos_wait_while_their_class_has_none_to_learn(tmp_path):
    put(tmp_path / "train", a=[0], b=[1])
    kept = Kept(put(tmp_path / "test", a=[2], b=[3]).parent)
    for name, label in (("b", "aside"), ("a", "a")):
        kept.decide(0, name)
        assert kept.label(2) == label
