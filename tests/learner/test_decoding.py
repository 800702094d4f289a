"""A learner decodes no more than it must, and still knows every photo."""

import contextlib
import json
import os
import shutil
import sqlite3

import keras
import numpy as np
import pytest
from PIL import Image

import kcl
from kcl.cli.models import ModelOptions
from kcl.learner import teaching
from kcl.learner.scoring.captions import Captions
from kcl.pipelines.images import pixels
from kcl.pipelines.paths import cache_home
from kcl.store.versions import Store
from kcl.web.versions import Versions
from tests.helpers import write_folder
from tests.learner.conftest import assert_alike, named, new_learner, small_network, taught


@pytest.fixture
def decoded(monkeypatch):
    """The shape of each image that is decoded."""
    shapes = []
    decode = pixels.decode

    def noted(*arguments, **keywords):
        image = decode(*arguments, **keywords)
        shapes.append(image.shape[:2])
        return image

    monkeypatch.setattr(pixels, "decode", noted)
    monkeypatch.setattr(teaching, "suspects", lambda *_: ())  # their thumbnails are read too
    monkeypatch.setattr(Captions, "mistakes", lambda *_, **__: ())
    return shapes


def test_known_files_are_not_decoded_under_any_name(tmp_path, decoded):
    images, names = named(range(3), 6)
    taught(write_folder(tmp_path / "first", images[:12], names[:12])).save(tmp_path / "model")
    learner = kcl.Learner.load(tmp_path / "model")
    folder = write_folder(tmp_path / "second", images[::-1], names[::-1])
    decoded.clear()
    assert learner.learn(folder).known_images == 12
    assert len(decoded) == 6
    assert learner.learn(folder).already_learned
    assert len(decoded) == 6
    assert_alike(learner, taught(folder))


def test_a_file_that_changed_is_seen_though_its_size_and_time_stayed(tmp_path):
    folder = write_folder(tmp_path, *named(range(2), 4), suffix=".bmp")
    learner = taught(folder)
    path = folder / "zero/0.bmp"
    before = path.stat()
    Image.fromarray(named([0], 1, skip=9)[0].squeeze()).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    report = learner.sync(folder)
    assert (report.known_images, report.removed) == (7, (str(path),))
    assert_alike(learner, taught(folder))


def test_a_file_that_is_replaced_as_it_is_read_is_not_taken_for_known(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "photos", *named(range(2), 4))
    other = write_folder(tmp_path / "other", *named([0], 1, skip=9)) / "zero/0.png"
    decode = pixels.decode

    def then_replaced(file, **keywords):
        image = decode(file, **keywords)
        if file == str(folder / "zero/0.png") and other.exists():
            shutil.move(other, file)
        return image

    monkeypatch.setattr(pixels, "decode", then_replaced)
    assert taught(folder).learn(folder).known_images == 7


def test_a_known_file_under_another_range_is_another_image(tmp_path):
    images, names = named(range(2), 4)
    folder = write_folder(tmp_path, images // 2, names)
    assert taught(folder).learn(folder, pixel_range=(0, 127)).known_images == 0


def test_predict_decodes_each_file_once(tmp_path, decoded):
    learner = taught(named(range(2), 4))
    folder = write_folder(tmp_path, *named(range(2), 3, "test"))
    files = sorted(folder.glob("*/*"))
    learner.predict([*files[:3], *(file.read_bytes() for file in files[3:])])
    assert len(decoded) == 6
    assert len(list(learner.predict_files(folder))) == 6
    assert len(decoded) == 12


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """JPEGs of 2,112 by 2,112 pixels."""
    images, names = named(range(3), 2)
    enlarged = images.repeat(264, axis=1).repeat(264, axis=2)
    return write_folder(tmp_path_factory.mktemp("large"), enlarged, names, suffix=".jpg")


def test_a_large_jpeg_is_reduced_alike_however_it_comes(large, tmp_path, decoded):
    taught(large).save(tmp_path)
    learner = kcl.Learner.load(tmp_path)
    files = sorted(large.glob("*/*"))
    contents = [file.read_bytes() for file in files]
    assert learner.learn((contents, [file.parent.name for file in files])).already_learned
    versions = Versions(Store(tmp_path), ModelOptions(model=str(tmp_path)).predictor_of)
    assert versions.current.fitted(contents[0]).shape == (8, 8, 1)
    features = learner.embed(files)
    learner.unlearn([files[0], contents[2]])
    assert set(decoded) == {(528, 528)}
    at_full_scale = learner.embed([Image.open(file) for file in files])
    np.testing.assert_allclose(features, at_full_scale, atol=0.02)


def reading_at_full_scale(folder):
    """As the learners that were saved before JPEGs were reduced."""
    taught(named([4, 5], 4)).save(folder)
    path = folder / "versions/000001/learner.json"
    stored = json.loads(path.read_text())
    del stored["image_format"]["least_jpeg_side"]
    path.write_text(json.dumps(stored))
    return kcl.Learner.load(folder)


def test_a_merge_of_both_ways_of_reading_still_knows_every_photo(tmp_path):
    noise = np.random.default_rng(0).integers(0, 2, (4, 11, 11), np.uint8) * 255
    noise = noise.repeat(95, axis=1).repeat(95, axis=2)
    photos = write_folder(tmp_path / "photos", noise, ["a", "a", "b", "b"], suffix=".jpg")
    earlier = reading_at_full_scale(tmp_path / "earlier")
    earlier.learn(photos)
    learner = taught(photos)
    assert not {each.id for each in learner.examples()} <= {each.id for each in earlier.examples()}
    learner.merge(earlier)
    assert learner.learn(photos).already_learned
    learner.unlearn(sorted(photos.glob("*/*")))
    assert learner.image_counts == {"four": 4, "five": 4}


def test_a_learner_that_read_at_full_scale_goes_on_doing_so(large, tmp_path, decoded):
    learner = reading_at_full_scale(tmp_path)
    learner.learn(large)
    learner.save(tmp_path)
    kcl.Learner.load(tmp_path).predict(large)
    assert set(decoded) == {(2112, 2112)}


def test_a_crop_at_the_photos_own_scale_is_not_reduced(large, decoded):
    new_learner(resize="crop_only").learn(large, dry_run=True)
    assert set(decoded) == {(2112, 2112)}


def test_a_reduced_jpeg_leaves_the_cache_of_a_run_that_read_it_whole(large, tmp_path):
    def cached():
        [file] = cache_home().rglob("*.sqlite")
        with contextlib.closing(sqlite3.connect(file)) as database:
            return database.execute("SELECT count(*) FROM features").fetchone()[0]

    backbone = keras.Sequential([keras.Input((6, 6, 1)), keras.layers.Conv2D(4, 3)])
    tasks = [(large, large)]
    kcl.run(dataset=tasks, backbone=backbone, method="ridge", input_range=(0, 1), verbose=False)
    learner = kcl.Learner.create(small_network(), input_range=(0, 1))
    learner.learn(large)
    assert cached() == 6
    learner.forget("two")
    assert cached() == 4
