"""Tables of paths, unreadable files, and predictions and features for whole folders."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kcl
from kcl import embed, predict
from kcl.learner import teaching
from kcl.pipelines.datasets import fitted_photos
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images import pixels
from kcl.pipelines.images.image_format import FormatRequest
from kcl.prediction import reading
from tests.helpers import error_of, write_folder
from tests.learner.conftest import named, new_learner, small_network


@pytest.fixture
def photos(tmp_path):
    return write_folder(tmp_path / "photos", named(range(2), 2)[0], ["é", "é", "b, c", "b, c"])


@pytest.mark.parametrize(
    ("delimiter", "encoding", "ending", "before"),
    [
        (",", "utf-8", "\n", ""),
        (";", "utf-8-sig", "\r\n", "sep=;\r\n"),
        ("\t", "utf-16", "\r\n", ""),
        (",", "utf-8", "\r", ",,\r"),
    ],
)
def test_a_table_as_spreadsheets_save_it_equals_the_folder(
    photos, delimiter, encoding, ending, before
):
    rows = [
        ["Label ", "notes; more", " PATH"],
        ["é", "", "é/0.png"],
        ["", "", ""],
        ["e\u0301 ", f"two{ending}lines", "é\\1.png"],
        ["b, c", "", photos / "b, c/2.png"],
        [],
        ["b, c", "", "./b, c/3.png"],
        ["é", "again", "é/0.png"],
    ]
    with (table := photos / "Labels.CSV").open("w", encoding=encoding, newline="") as file:
        file.write(before)
        csv.writer(file, delimiter=delimiter, lineterminator=ending).writerows(rows)
    assert load(table, FormatRequest()).fingerprint == load(photos, FormatRequest()).fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no row that names a column of paths"),
        (b"file,colour\na.png,x", "Say with label_column"),
        (b"path,label,Label\na.png,x,y", "each could be meant"),
        (b"path,label\n", "lists no images"),
        (b"path,label\n\na.png,", "line 3 has no label"),
        (b"path,label\na.png,b, c", "line 2 has more cells"),
        (b'path,label\na.png,"x\nb.png,y', "line 2 opens a quote that swallows later rows"),
        (b"path,label\na.png,x\na.png,y", "line 3 gives a.png the label 'y'"),
        (b"path,label\na.png,caf\xe9", "not in UTF-8"),
        (b"path,label\na.png,x", r"a\.png \(No such file"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(content, message, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(kcl.InputError, match=message):
        load(tmp_path / "labels.csv", FormatRequest())


def test_skipping_learns_the_rest_and_lists_what_it_left_out(photos):
    clean, learner = new_learner(), new_learner()
    clean.learn(photos)
    (photos / "lost").mkdir()
    broken = [photos / "lost/a.jpg", photos / "é/cut.png"]
    for path in broken:
        path.write_bytes((photos / "é/0.png").read_bytes()[:50])
    with pytest.raises(kcl.InputError, match="Unusable images"):
        learner.learn(photos)
    with pytest.raises(kcl.InputError, match="No image can be read"):
        learner.learn((broken, ["a", "b"]), skip_unreadable=True)
    assert list(learner.learn(photos, skip_unreadable=True).skipped) == [*map(str, broken)]
    assert learner.predict(photos / "b, c") == clean.predict(photos / "b, c")
    assert learner.evaluate(photos, skip_unreadable=True).counts == {"b, c": 2, "é": 2}


def test_a_folder_streams_to_lines_and_a_failure_leaves_no_file(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(reading, "_FILES_AT_ONCE", 4)
    folder = write_folder(tmp_path / "photos", named(range(2), 5)[0], ["=1+1"] * 5 + ["a,b"] * 5)
    (learner := new_learner()).learn(folder)
    learner.save(tmp_path / "model")
    expected = learner.predict(folder)
    (folder / "z.png").write_bytes(b"broken")
    stream = learner.predict_files(folder)
    assert next(stream).path == expected[0].path
    with pytest.raises(kcl.InputError, match=r"z\.png"):
        list(stream)

    flags, table = [f"--model={tmp_path}/model", str(folder)], tmp_path / "out.csv"
    assert "z.png" in error_of(predict.main, [*flags, f"--output={table}"], capsys)
    assert not list(tmp_path.glob("out*"))
    assert predict.main([*flags, "--skip_unreadable"]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line)["label"] for line in out.splitlines()] == [p.label for p in expected]
    assert "z.png" in err
    assert predict.main([*flags, "--skip_unreadable", f"--output={table}", "--top_k=5"]) == 0
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["path"] for row in rows] == [p.path for p in expected]
    assert (rows[0]["label"], rows[0]["label_2"]) == ("'=1+1", "a,b")


def test_embed_gives_the_backbones_features(learner, tmp_path):
    images, labels = named(range(2), 2)
    expected = small_network()(images / 255).numpy()
    np.testing.assert_allclose(learner.embed(images), expected, atol=1e-5)
    learner.save(tmp_path / "model")
    folder = write_folder(tmp_path / "photos", images, labels)
    assert embed.main([f"--model={tmp_path}/model", f"--output={tmp_path}/f.npz", str(folder)]) == 0
    written = np.load(tmp_path / "f.npz")
    rows = [int(path[-5]) for path in written["paths"]]
    np.testing.assert_allclose(written["features"], expected[rows], atol=1e-5)


def test_a_lone_photo_is_decoded_once(learner, tmp_path, monkeypatch):
    Image.fromarray(named([0], 1)[0].squeeze()).save(path := tmp_path / "zero.png")
    opened, decode = [], pixels.decode
    monkeypatch.setattr(pixels, "decode", lambda file, **_: opened.append(file) or decode(file))
    assert learner.predict(path)[0].label == "zero"
    assert opened == [str(path)]


def test_a_pair_of_splits_learns_the_first_and_scores_the_second():
    learner = new_learner()
    report = learner.learn((named(range(2), 5), named(range(2), 3, "test")))
    assert learner.image_counts == {"one": 5, "zero": 5}
    assert report.after.per_class == learner.evaluate(named(range(2), 3, "test")).per_class


def test_an_update_takes_the_validation_split_and_evaluate_the_test_split(tmp_path):
    images, names = named(range(2), 4, "test")
    write_folder(tmp_path / "train", *named(range(2), 10))
    write_folder(tmp_path / "valid", images, names)
    write_folder(tmp_path / "test", images[::-1], names)  # all of them wrong
    learner = new_learner()
    assert learner.learn(tmp_path).after.accuracy == 100
    assert learner.evaluate(tmp_path).accuracy == 0


def test_predict_takes_a_data_set_with_or_without_labels(learner):
    images, names = named(range(3), 2, "test")
    for elements in (images, (images, names)):
        predictions = learner.predict(tf.data.Dataset.from_tensor_slices(elements).batch(4))
        assert [each.top for each in predictions] == [each.top for each in learner.predict(images)]


def test_predictions_are_taught_again_without_a_new_class(tmp_path, capsys):
    images, _ = named(range(3), 4)
    learner = new_learner()
    learner.learn((images, np.repeat(["=a", "007", "-1"], 4)))
    learner.save(tmp_path / "model")
    photos = write_folder(tmp_path / "photos", named(range(3), 2, "test")[0], ["."] * 6)
    table = tmp_path / "labels.csv"
    assert predict.main([f"--model={tmp_path / 'model'}", f"--output={table}", str(photos)]) == 0
    table.write_text(table.read_text().replace(",007,", ",7,"))  # as a spreadsheet saves it
    assert not learner.learn(table).new_classes
    assert sum(learner.image_counts.values()) == 18


@pytest.mark.parametrize(("room", "decodings"), [(10**6, 12), (5 * 64, 12 + 7)])
def test_learn_decodes_a_photo_once_while_it_has_room(room, decodings, tmp_path, monkeypatch):
    images, names = named(range(2), 6)
    large = images.repeat(3, axis=1)
    expected = new_learner()
    expected.learn((large.repeat(3, axis=-1), names))
    opened, decode = [], pixels.decode
    monkeypatch.setattr(pixels, "decode", lambda file, **_: opened.append(file) or decode(file))
    monkeypatch.setattr(fitted_photos, "_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(fitted_photos, "_MOST_BYTES", room)
    monkeypatch.setattr(teaching, "suspects", lambda *_: ())  # their thumbnails are read too
    learner = new_learner()
    learner.learn(write_folder(tmp_path, large, names))
    assert len(opened) == decodings
    assert [each.id for each in learner.examples()] == [each.id for each in expected.examples()]
    assert learner.evaluate().per_class == expected.evaluate().per_class
