"""The review page's routes, over real HTTP on loopback."""

import contextlib
import html
import io
import re
import shutil
from pathlib import Path

import httpx
import keras
import numpy as np
import pytest
from PIL import Image

import kcl
from kcl import evaluate, review
from kcl.encoders.encoder import Encoder
from kcl.learner.learner import snapshot_of
from kcl.web.review import pictures, views
from kcl.web.review.cards import Card
from kcl.web.review.new_photos import CONFIDENCES
from tests.helpers import digits, error_of, write_folder
from tests.learner.conftest import files_in, named
from tests.web.conftest import TRICKY, reviewing


@contextlib.contextmanager
def client_of(reviewed):
    with reviewed.open() as address:
        origin = {"origin": str(httpx.URL(address).copy_with(path=None))}
        with httpx.Client(base_url=address, headers=origin, timeout=120, trust_env=False) as client:
            yield client


def shown(client, view, **query):
    """Asks again while the page says that it is working."""
    while 'id="waiting"' in (text := client.get(view, params=query).raise_for_status().text):
        pass
    return text


def keys_in(client, view, **query):
    return re.findall(r'data-key="(\w+)"', shown(client, view, **query))


def change(client, *keys, action="label", label=""):
    return client.post("change", data={"key": list(keys), "action": action, "label": label})


def save_address(client):
    return re.search(r'action="(save[^"]+)"', shown(client, "changes"))[1]


def test_changes_collect_until_they_make_one_version(reviewed):
    photos = files_in(reviewed.photos) | files_in(reviewed.new)
    with client_of(reviewed) as client:
        planted = keys_in(client, "suspects")[0]
        assert planted == reviewed.key_of(reviewed.planted)
        assert planted in keys_in(client, "mistakes", **{"class": "one", "taken_for": "zero"})
        assert planted not in keys_in(client, "mistakes", taken_for="one")
        nearest = client.get("nearest", params={"key": planted}).json()[planted]
        assert [example["label"] for example in nearest] == ["zero"] * 3
        new = keys_in(client, "photos")
        change(client, planted, label="zero")
        change(client, reviewed.key_of(reviewed.photos / "zero/1.png"), action="remove")
        change(client, *new[:2], label="four")
        assert change(client, new[1], action="undo").json()["count"] == 3
        assert change(client, new[1], label=" ").status_code == 400
        assert kcl.Learner.load(reviewed.model).version == 1
        promised = re.search(r'id="after">([\d.]*)', shown(client, "changes"))[1]
        assert client.post(save_address(client)).status_code == 303
        assert sorted(keys_in(client, "photos")) == sorted(new[1:])
        assert keys_in(client, "changes") == []
        assert len(keys_in(client, "removed")) == 1
    saved = kcl.Learner.load(reviewed.model)
    assert (saved.version, saved.evaluate().accuracy, promised) == (2, None, "")  # four has one
    assert saved.image_counts == {"one": 20, TRICKY: 20, "zero": 19, "four": 1}
    assert reviewed.labels()[str(reviewed.planted)] == "zero"
    assert files_in(reviewed.photos) | files_in(reviewed.new) == photos


def test_a_version_that_came_meanwhile_is_kept_and_the_effect_is_shown_again(reviewed):
    with client_of(reviewed) as client:
        change(client, reviewed.key_of(reviewed.planted), label="zero")
        outdated = save_address(client)
        reviewed.learner.learn(named([5], 4))
        reviewed.learner.save(reviewed.model)
        assert client.post(outdated).status_code == 409
        promised = re.search(r'id="after">([\d.]+)', shown(client, "changes"))[1]
        assert client.post(save_address(client)).status_code == 303
    saved = kcl.Learner.load(reviewed.model)
    assert (saved.image_counts["five"], f"{saved.evaluate().accuracy:.1f}") == (4, promised)
    assert reviewed.labels()[str(reviewed.planted)] == "zero"


def test_unsaved_changes_outlast_the_command_but_not_their_photos(reviewed):
    erased = reviewed.photos / "zero/1.png"
    with client_of(reviewed) as client:
        change(client, reviewed.key_of(reviewed.planted), label="zero")
        change(client, reviewed.key_of(erased), label="one")
        change(client, keys_in(client, "photos")[0], label="four")
    reviewed.update(f"--unlearn={erased}")
    for file in filter(Path.is_file, reviewed.model.rglob("*")):
        assert reviewed.key_of(erased).encode() not in file.read_bytes()
    with client_of(reviewed) as client:
        assert "when those were erased: 1." in shown(client, "changes")
        assert client.post(save_address(client)).status_code == 303
    counts = kcl.Learner.load(reviewed.model).image_counts
    assert (counts["zero"], counts["four"]) == (19, 1)
    assert not (reviewed.model / "unsaved.json").exists()


def test_a_photo_is_new_by_its_content_and_copies_stand_once(reviewed):
    shutil.copy(reviewed.planted, reviewed.new / "known.png")
    Image.open(reviewed.planted).save(reviewed.new / "known.bmp")
    Image.open(reviewed.new / "0.png").save(reviewed.new / "again.bmp")
    (reviewed.new / "broken.png").write_bytes(b"\x89PNG")
    with client_of(reviewed) as client:
        assert len(keys_in(client, "photos")) == 3
        assert "broken.png" in shown(client, "photos")
        levels = [keys_in(client, "photos", confidence=level) for level in CONFIDENCES]
        assert sum(map(len, levels)) == 3
    Image.fromarray(named([7], 1)[0][0].squeeze()).save(reviewed.planted)
    with reviewing(reviewed.model, reviewed.photos) as address:
        assert httpx.get(address + "photos", trust_env=False).text.count("data-key") == 1


def test_a_skipped_photo_is_not_removed_once_it_has_been_taught(reviewed):
    with client_of(reviewed) as client:
        assert change(client, *keys_in(client, "photos"), action="remove").json()["count"] == 0
        assert keys_in(client, "groups") == []
        reviewed.learner.learn((sorted(reviewed.new.iterdir()), ["four"] * 3))
        reviewed.learner.save(reviewed.model)
        assert keys_in(client, "changes") == []


def test_a_new_photo_passes_the_backbone_once_across_restarts_and_the_save(unlabelled, monkeypatch):
    passes = []
    embed = Encoder._embed_array
    monkeypatch.setattr(
        Encoder,
        "_embed_array",
        lambda self, images: passes.append(len(images)) or embed(self, images),
    )
    for path in unlabelled.photos.iterdir():  # so that no other test has cached them
        Image.open(path).rotate(90).save(path)
    with client_of(unlabelled) as client:
        keys = keys_in(client, "groups")
        change(client, *keys[:10], label="first")
    with client_of(unlabelled) as client:
        change(client, *keys[10:20], label="second")
        assert client.post(save_address(client)).status_code == 303
        assert len(keys_in(client, "groups")) == 16
    assert sum(passes) == 36


def test_a_change_that_cannot_be_made_is_named_and_blocks_no_other(reviewed):
    keys = [each.id for each in reviewed.learner.examples()]
    with client_of(reviewed) as client:
        change(client, *keys, action="remove")
        assert shown(client, "changes").count("That is all that the learner knows") == 1
        assert client.post(save_address(client)).status_code == 303
        assert len(keys_in(client, "changes")) == 1
    assert sum(kcl.Learner.load(reviewed.model).image_counts.values()) == 1


def test_only_the_printed_address_gets_in_and_only_to_its_photos(reviewed):
    key = reviewed.key_of(reviewed.planted)
    with client_of(reviewed) as client:
        assert client.get(f"photo/{key}").headers["content-type"] == "image/jpeg"
        for path in ("/", f"/photo/{key}", "/wrong/"):
            assert client.get(client.base_url.copy_with(path=path)).status_code == 403
        for headers in ({"host": "elsewhere.test"}, {"origin": "http://127.0.0.1:1"}):
            assert client.get("", headers=headers).status_code == 403
        for other in ("0" * 16, "p3", "..%2Fmodel", str(reviewed.planted).replace("/", "%2F")):
            assert client.get(f"photo/{other}").status_code == 404
        del client.headers["origin"]
        assert change(client, key, action="remove").status_code == 403
        assert keys_in(client, "changes") == []


def test_pages_hold_names_as_text_and_say_which_photos_have_gone(reviewed):
    gone, replaced = (reviewed.photos / f"zero/{number}.png" for number in (1, 2))
    gone.unlink()
    replaced.write_bytes(reviewed.planted.read_bytes())
    with client_of(reviewed) as client:
        keys = [keys_in(client, "examples", page=page) for page in (1, 2, 3)]
        assert [*map(len, keys)] == [views.PER_PAGE] * 2 + [12]
        assert len({key for page in keys for key in page}) == 60
        grids = [shown(client, "examples", page=page) for page in (1, 2, 3)]
        assert sum(grid.count(f"This photo is no longer at {gone}") for grid in grids) == 1
        assert client.get(f"photo/{reviewed.key_of(replaced)}").status_code == 410
        assert len(keys_in(client, "examples", **{"class": TRICKY})) == 20
        for page in (shown(client, ""), *grids):
            assert "<img src=x" not in page
            assert TRICKY in html.unescape(page)


def test_a_near_copy_under_another_label_is_a_conflict(reviewed):
    original = reviewed.photos / "zero/3.png"
    twin = reviewed.photos / "one/twin.png"
    Image.fromarray(np.array(Image.open(original)) | 1).save(twin)
    reviewed.learner.learn(reviewed.photos)
    reviewed.learner.save(reviewed.model)
    with client_of(reviewed) as client:
        page = shown(client, "copies")
    remarks = dict(re.findall(r'data-key="(\w+)".*?"remark">(.*?)</span>', page, re.DOTALL))
    [remark] = {remarks[reviewed.key_of(path)] for path in (original, twin)}
    assert remark.startswith("Labels conflict in group")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=none", "PHOTOS"], "add --new"),
        (["--model=none", "--new"], "needs photos"),
        (["--model=model", "--new", "PHOTOS"], "holds a learner already"),
        (["--model=model", "--seed=1"], "only together with --new"),
        (["--model=photos", "--new", "PHOTOS"], "no learner's"),
    ],
)
def test_the_command_refuses_a_wrong_start(reviewed, flags, message, capsys, monkeypatch):
    monkeypatch.chdir(reviewed.model.parent)
    flags = [flag.replace("PHOTOS", "new") for flag in flags]
    assert message in error_of(review.main, flags, capsys)


def test_an_updates_page_names_the_version_and_shows_photos_that_were_not_given(reviewed, tmp_path):
    page = tmp_path / "update.html"
    taken_for_zeros = write_folder(tmp_path / "more", digits([0], 20, skip=20)[0], ["nought"] * 20)
    reviewed.update(f"--data={taken_for_zeros}", f"--report={page}")
    text = page.read_text()
    assert "<title>model, version 2</title>" in text
    regressions = text.partition("Right before, and now wrong")[2].partition("</section>")[0]
    assert regressions.count("<img") == regressions.count("<figure") > 0


def test_the_evidence_lies_on_what_makes_the_class(tmp_path):
    images = np.random.default_rng(0).integers(90, 110, (20, 16, 16, 3), np.uint8)
    images[:10, :4, :4, 0] = images[10:, 12:, 12:, 2] = 255
    write_folder(tmp_path, images, np.repeat(["red", "blue"], 10))
    maps = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.AveragePooling2D(4)])
    learner = kcl.Learner.create(maps, input_range=(0, 1))
    learner.learn(tmp_path)
    red = next(each for each in learner.examples() if each.label == "red")
    file = pictures.evidence(snapshot_of(learner), Card(red.id, red.path, label="red"), "red")
    green = np.array(Image.open(io.BytesIO(file)))[..., 1]
    assert green[:60, :60].mean() > 3 * green[160:, 160:].mean()


def test_evaluate_writes_a_page_with_the_mistakes(reviewed, tmp_path):
    page = tmp_path / "scores.html"
    assert evaluate.main([f"--model={reviewed.model}", f"--report={page}"]) == 0
    text = page.read_text()
    assert text.count("data:image/jpeg") == len(reviewed.learner.evaluate().mistakes)
    assert str(reviewed.planted) in text
    assert "<img src=x" not in text
