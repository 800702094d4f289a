"""After any changes, a learner is what a plain model of photos, sightings and decisions says."""

import copy
from dataclasses import dataclass, field

import numpy as np
import pytest
from PIL import Image

import kcl
from kcl.learner.catalogue import rows as catalogue_rows
from kcl.learner.fits import sums
from kcl.store.versions import Store
from tests.helpers import case
from tests.learner.conftest import KINDS, assert_alike, named, new_learner, taught

IMAGES, TRUE_NAMES = named(range(4), 24)
FOLDERS = ("march", "april")
REMOVED = None


@dataclass
class Said:
    by: str  # a source, or "person"
    written: str | None
    means: str | None
    files: list = field(default_factory=list)


@dataclass
class PlainModel:
    """For each photo's number, what has been said about it, the newest last."""

    said: dict = field(default_factory=dict)
    former: dict = field(default_factory=dict)

    def label(self, photo):
        said = self.said[photo]
        newest = {each.means for each in said if each.by == said[-1].by}
        is_removed = any(each.means is REMOVED for each in said)
        return newest.pop() if len(newest) == 1 and not is_removed else None

    @property
    def labels(self):
        return {photo: self.label(photo) for photo in self.said if self.label(photo)}

    @property
    def classes(self):
        return sorted({*self.labels.values()})

    def see(self, photo, source, files_by_name, exists):
        said = self.said.setdefault(photo, [])
        earlier = [each for each in said if each.by == source]
        is_first = not earlier
        now = {}
        for name, files in files_by_name.items():
            now.setdefault(self.former.get(name, name), Said(source, name, None)).files += files
        for means, new in now.items():
            new.means = means
            # A file that has come from another folder repeats what it said there.
            moved = [s for s in said if s.by in FOLDERS and s.by != source and not exists(s)]
            old = self.repeated(new, moved if is_first else earlier)
            if old is None:
                said.append(new)
            else:
                earlier = [each for each in earlier if each is not old]
                old.by, old.files = source, new.files
        said[:] = [each for each in said if not any(each is old for old in earlier)]

    @staticmethod
    def repeated(new, earlier):
        return next((s for s in earlier if s.written == new.written or s.means == new.means), None)

    def unsee(self, photo, source):
        self.said[photo] = [each for each in self.said[photo] if each.by != source]
        if all(each.by == "person" for each in self.said[photo]):
            del self.said[photo]

    def decide(self, photo, name):
        if name is REMOVED or self.label(photo) != name:
            sightings = [each for each in self.said[photo] if each.by != "person"]
            self.said[photo] = [*sightings, Said("person", name, name)]

    def join(self, name, into):
        self.former = {old: into if new == name else new for old, new in self.former.items()}
        self.former[name] = into
        for each in (each for said in self.said.values() for each in said):
            each.means = into if each.means == name else each.means


class Operated:
    """A learner and its folders, beside the plain model."""

    def __init__(self, seed, options, root):
        self.random, self.options, self.root = np.random.default_rng(seed), options, root
        self.learner, self.model = new_learner(**options), PlainModel()
        self.places = {name: root / name for name in FOLDERS}
        self.fresh_names = (f"name {number}" for number in range(1000))
        self.saved = {}  # the plain model of each version that should be there
        self.add_files("march", np.arange(0, 96, 2))
        self.add_files("april", self.some(30))
        for folder in FOLDERS:
            self.learn(folder)
        self.save_and_load()

    def some(self, count, among=96):
        return self.random.choice(among, count, replace=False).tolist()

    def one(self, among):
        return among[self.random.integers(len(among))]

    def name_for(self, photo):
        return str(self.one(TRUE_NAMES) if self.random.random() < 0.2 else TRUE_NAMES[photo])

    def new_file(self, folder, photo, name):
        (self.places[folder] / name).mkdir(parents=True, exist_ok=True)
        return self.places[folder] / name / f"{photo}_{next(self.fresh_names)}.png"

    def files(self, folder):
        return sorted(self.places[folder].glob("*/*.png"))

    @staticmethod
    def photo_in(file):
        return int(file.name.split("_")[0])

    # What people do to the folders

    def add_files(self, folder=None, photos=None):
        folder = folder or self.one(FOLDERS)
        for photo in self.some(6) if photos is None else photos:
            Image.fromarray(IMAGES[photo, ..., 0]).save(
                self.new_file(folder, photo, self.name_for(photo))
            )

    def delete_files(self):
        for file in self.some(3, self.files(self.one(FOLDERS))):
            file.unlink()

    def move_files(self):
        for file in self.some(3, self.files(self.one(FOLDERS))):
            photo = self.photo_in(file)
            name = self.one([file.parent.name, self.name_for(photo)])
            file.rename(self.new_file(self.one(FOLDERS), photo, name))

    def move_folder(self):
        folder = self.one(FOLDERS)
        self.learn(folder)  # a folder is known by the files that the learner has seen
        self.places[folder] = self.places[folder].rename(self.root / next(self.fresh_names))
        self.sync(folder)

    # What they do to the learner

    def learn(self, folder=None, how="learn"):
        folder = folder or self.one(FOLDERS)
        for each in self.places[folder].iterdir():
            if not any(each.iterdir()):
                each.rmdir()
        getattr(self.learner, how)(self.places[folder])
        shown = {}
        for file in self.files(folder):
            by_name = shown.setdefault(self.photo_in(file), {})
            by_name.setdefault(file.parent.name, []).append(file.relative_to(self.places[folder]))

        def exists(said):
            return any((self.places[said.by] / file).exists() for file in said.files)

        for photo, files_by_name in shown.items():
            self.model.see(photo, folder, files_by_name, exists)
        return folder, shown

    def sync(self, folder=None):
        folder, shown = self.learn(folder, "sync")
        for photo in self.model.said.keys() - shown:
            self.model.unsee(photo, folder)

    def relabel(self):
        photos = self.some(4, list(self.model.said))
        name = self.one([*self.model.classes, next(self.fresh_names)])
        self.learner.relabel(IMAGES[photos], name)
        for photo in photos:
            self.model.decide(photo, name)

    def remove(self):
        photos = self.some(3, list(self.model.said))
        self.learner.remove(IMAGES[photos])
        for photo in photos:
            self.model.decide(photo, REMOVED)

    def unlearn(self):
        photos = self.some(2, list(self.model.said))
        self.learner.unlearn(IMAGES[photos])
        self.erase(photos, lambda model: model.said.keys() & photos)

    def forget(self):
        model = self.model
        if len(model.classes) > 3:
            name = self.one(model.classes)
            names = {name, *(old for old, new in model.former.items() if new == name)}
            self.learner.forget(name)
            photos = [
                photo
                for photo, said in model.said.items()
                if model.label(photo) == name
                or (
                    not model.label(photo)
                    and any(s.means == name for s in said if s.by != "person")
                )
            ]
            self.erase(
                photos, lambda old: old.said.keys() & photos or names & {*old.classes, *old.former}
            )

    def erase(self, photos, holds):
        for photo in photos:
            del self.model.said[photo]
        self.saved = {number: model for number, model in self.saved.items() if not holds(model)}
        self.save_and_load()

    def rename(self):
        name, new_name = self.one(self.model.classes), next(self.fresh_names)
        self.learner.rename(name, new_name)
        self.model.join(name, new_name)

    def merge_classes(self):
        if len(self.model.classes) > 3:
            name, into = self.some(2, self.model.classes)
            self.learner.merge_classes(name, into)
            self.model.join(name, into)

    def merge(self):
        photos = self.some(10)
        names = [self.name_for(photo) for photo in photos]
        self.learner.merge(taught((IMAGES[photos], names), **self.options))
        for photo, name in zip(photos, names, strict=True):
            new = Said("batch", name, self.model.former.get(name, name))
            said = self.model.said.setdefault(photo, [])
            old = self.model.repeated(new, [each for each in said if each.by != "person"])
            if old is None:
                said[:] = [*(each for each in said if each.by != "batch"), new]
            elif not any(each.by == "batch" for each in said):
                said.insert(said.index(old), Said("batch", name, old.means))

    def refit(self):
        self.learner.refit()

    def save_and_load(self):
        self.learner.save(self.root / "state", keep_versions=99)
        self.learner = kcl.Learner.load(self.root / "state")
        self.saved[self.learner.version] = copy.deepcopy(self.model)
        assert [each.number for each in Store(self.root / "state").versions()] == list(self.saved)

    def roll_back(self):
        self.save_and_load()
        number = self.one(list(self.saved))
        _, current = Store(self.root / "state").roll_back(number)
        self.learner = kcl.Learner.load(self.root / "state")
        self.saved[current.number] = self.saved[number]
        self.model = copy.deepcopy(self.saved[number])

    def do(self, operation):
        getattr(self, operation)()
        model = self.model
        model.former = {old: new for old, new in model.former.items() if new in model.classes}
        names, counts = np.unique([*model.labels.values()], return_counts=True)
        assert self.learner.image_counts == dict(zip(names, counts, strict=True)), operation
        assert len(self.learner.examples(set_aside=True)) == len(model.said) - len(model.labels)

    def fresh(self):
        labels = self.model.labels
        photos = self.some(len(labels), list(labels))
        return taught((IMAGES[photos], [labels[photo] for photo in photos]), **self.options)


OPERATIONS = (
    "add_files delete_files move_files move_files move_folder learn sync sync sync relabel remove "
    "unlearn forget rename merge_classes merge refit save_and_load roll_back"
)
SEEDED = [
    case(seed, kind, typical=seed == 0, id=f"{kind}-{seed}")
    for seed, kind in enumerate([*KINDS, "default", "default", "fecam"])
]


@pytest.mark.parametrize(("seed", "kind"), SEEDED)
def test_it_is_a_fresh_learner_taught_what_remains_and_loses_no_version(
    seed, kind, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalogue_rows, "ROWS_PER_PAGE", 16)
    if seed % 2 == 0:  # as in a large catalogue, whose sums are subtracted from
        monkeypatch.setattr(sums, "_FEWEST_TO_SUBTRACT_FROM", 0)
        monkeypatch.setattr(sums, "_LARGEST_SHARE_TO_SUBTRACT", 1)
    operated = Operated(seed, KINDS[kind], tmp_path)
    for operation in operated.random.permutation(OPERATIONS.split()):
        operated.do(operation)
    operated.save_and_load()
    assert_alike(operated.learner, operated.fresh())
