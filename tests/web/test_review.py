"""The review page's routes, over real HTTP on loopback."""

import contextlib
import html
import io
import re

import httpx
import keras
import numpy as np
from PIL import Image

import kcl
from kcl import evaluate
from kcl.learner.learner import snapshot_of
from kcl.web.review import pages, pictures
from kcl.web.review.findings import Card
from tests.helpers import write_folder
from tests.learner.conftest import files_in, named
from tests.web.conftest import TRICKY


@contextlib.contextmanager
def client_of(reviewed):
    with reviewed.open() as address:
        origin = {"origin": str(httpx.URL(address).copy_with(path=None))}
        with httpx.Client(base_url=address, headers=origin, timeout=120, trust_env=False) as client:
            yield client


def keys_in(response):
    return re.findall(r'data-key="(\w+)"', response.raise_for_status().text)


def key_of(reviewed, path):
    return next(each.id for each in reviewed.learner.examples() if each.path == str(path))


def change(client, key, action="label", label=""):
    return client.post(f"change/{key}", data={"action": action, "label": label})


def save_address(client):
    return re.search(r'action="(save[^"]+)"', client.get("changes").text)[1]


def test_changes_collect_until_they_make_one_version(reviewed):
    photos = files_in(reviewed.photos) | files_in(reviewed.new)
    removed = reviewed.photos / "zero/1.png"
    with client_of(reviewed) as client:
        planted = keys_in(client.get("suspects"))[0]
        assert planted == key_of(reviewed, reviewed.planted)
        assert planted in keys_in(client.get("mistakes"))
        nearest = client.get("nearest", params={"key": planted}).json()[planted]
        assert [example["label"] for example in nearest] == ["zero"] * 3
        new = keys_in(client.get("photos"))
        change(client, planted, label="zero")
        change(client, key_of(reviewed, removed), "remove")
        change(client, new[0], label="four")
        change(client, new[1], label="four")
        assert change(client, new[1], "undo").json()["count"] == 3
        assert change(client, new[1], label=" ").status_code == 400
        assert kcl.Learner.load(reviewed.model).version == 1
        shown = re.search(r'id="after">([\d.]+)', client.get("changes").text)[1]
        assert client.post(save_address(client)).status_code == 303
        assert new[0] not in keys_in(client.get("photos"))
        assert keys_in(client.get("changes")) == []
    saved = kcl.Learner.load(reviewed.model)
    assert (saved.version, f"{saved.evaluate().accuracy:.1f}") == (2, shown)
    assert saved.image_counts == {"one": 20, TRICKY: 20, "zero": 19, "four": 1}
    assert reviewed.labels()[str(reviewed.planted)] == "zero"
    assert files_in(reviewed.photos) | files_in(reviewed.new) == photos


def test_a_version_that_came_meanwhile_is_kept_and_the_effect_is_shown_again(reviewed):
    with client_of(reviewed) as client:
        change(client, key_of(reviewed, reviewed.planted), label="zero")
        outdated = save_address(client)
        reviewed.learner.learn(named([5], 4))
        reviewed.learner.save(reviewed.model)
        assert client.post(outdated).status_code == 409
        assert client.post(save_address(client)).status_code == 303
    assert kcl.Learner.load(reviewed.model).image_counts["five"] == 4
    assert reviewed.labels()[str(reviewed.planted)] == "zero"


def test_only_the_printed_address_gets_in_and_only_to_its_photos(reviewed):
    key = key_of(reviewed, reviewed.planted)
    with client_of(reviewed) as client:
        assert client.get(f"photo/{key}").headers["content-type"] == "image/jpeg"
        for path in ("/", f"/photo/{key}", "/wrong/"):
            assert client.get(client.base_url.copy_with(path=path)).status_code == 403
        for headers in ({"host": "elsewhere.test"}, {"origin": "http://127.0.0.1:1"}):
            assert client.get("", headers=headers).status_code == 403
        for other in (
            "0" * 16,
            "p3",
            "p-1",
            "..%2Fmodel",
            str(reviewed.planted).replace("/", "%2F"),
        ):
            assert client.get(f"photo/{other}").status_code == 404
        del client.headers["origin"]
        assert change(client, key, "remove").status_code == 403
        assert keys_in(client.get("changes")) == []


def test_pages_hold_names_as_text_and_say_which_photos_have_gone(reviewed):
    gone, replaced = (reviewed.photos / f"zero/{number}.png" for number in (1, 2))
    gone.unlink()
    replaced.write_bytes(reviewed.planted.read_bytes())
    with client_of(reviewed) as client:
        grids = [client.get("examples", params={"page": page}) for page in (1, 2, 3)]
        assert [len(keys_in(grid)) for grid in grids] == [pages.PER_PAGE] * 2 + [12]
        assert len({key for grid in grids for key in keys_in(grid)}) == 60
        assert sum(grid.text.count("This photo has gone.") for grid in grids) == 1
        assert client.get(f"photo/{key_of(reviewed, replaced)}").status_code == 410
        assert len(keys_in(client.get("examples", params={"class": TRICKY}))) == 20
        for page in (client.get(""), *grids):
            assert "<img src=x" not in page.text
            assert TRICKY in html.unescape(page.text)


def test_a_near_copy_under_another_label_is_a_conflict(reviewed):
    original = reviewed.photos / "zero/3.png"
    twin = reviewed.photos / "one/twin.png"
    Image.fromarray(np.array(Image.open(original)) | 1).save(twin)
    reviewed.learner.learn(reviewed.photos)
    reviewed.learner.save(reviewed.model)
    with client_of(reviewed) as client:
        page = client.get("copies")
    remarks = dict(re.findall(r'data-key="(\w+)".*?<span>(.*?)</span>', page.text, re.DOTALL))
    [remark] = {remarks[key_of(reviewed, path)] for path in (original, twin)}
    assert remark.startswith("Labels conflict in group")


def test_the_evidence_lies_on_what_makes_the_class(tmp_path):
    images = np.random.default_rng(0).integers(90, 110, (20, 16, 16, 3), np.uint8)
    images[:10, :4, :4, 0] = images[10:, 12:, 12:, 2] = 255
    write_folder(tmp_path, images, np.repeat(["red", "blue"], 10))
    maps = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.AveragePooling2D(4)])
    learner = kcl.Learner.create(maps, input_range=(0, 1))
    learner.learn(tmp_path)
    red = next(each for each in learner.examples() if each.label == "red")
    file = pictures.evidence(snapshot_of(learner), Card(red.id, red.path, "red"), "red")
    green = np.array(Image.open(io.BytesIO(file)))[..., 1]
    assert green[:60, :60].mean() > 3 * green[160:, 160:].mean()


def test_evaluate_writes_a_page_with_the_mistakes(reviewed, tmp_path):
    page = tmp_path / "scores.html"
    assert evaluate.main([f"--model={reviewed.model}", f"--report={page}"]) == 0
    text = page.read_text()
    assert text.count("data:image/jpeg") == len(reviewed.learner.evaluate().mistakes)
    assert str(reviewed.planted) in text
    assert "<img src=x" not in text
