"""Whatever a client sends gets an answer that names its cause, at a bounded cost."""

import base64
import gzip
import json
import socket
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcl.web import forms, tf_serving
from kcl.web.running import Refused
from kcl.web.versions import Served
from tests.learner.conftest import named, new_learner
from tests.pipelines.test_pixels import encoded
from tests.web.conftest import wait_until
from tests.web.test_server import FILES, half_sent, serving

FORM = "multipart/form-data; boundary=B"
END = b"--B--\r\n"


def part(content, more=b'; filename="a"'):
    return b'--B\r\nContent-Disposition: form-data; name="image"%s\r\n\r\n%s\r\n' % (more, content)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    learner = new_learner()
    learner.learn(named(range(3), 6))
    learner.save(folder := tmp_path_factory.mktemp("served"))
    return folder


@pytest.fixture(scope="module")
def client(model):
    options = {"max_megapixels": 0.01, "max_megabytes": 0.1, "allow_origin": ("https://a.test/",)}
    with serving(model, **options) as client:
        yield client


VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(-1, 2**70), st.floats(), st.text(max_size=4)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["b64", "images", "image_bytes"]), inner, max_size=2)
    ),
)
GRIDS = st.lists(st.lists(st.lists(st.lists(VALUES, max_size=2), max_size=2), max_size=2))


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.sampled_from(["instances", "inputs"]),
    VALUES | GRIDS,
    st.sampled_from(["", "serving_bytes"]) | VALUES,
)
def test_any_json_is_read_or_refused(key, values, signature):
    body = json.dumps({key: values, "signature_name": signature}).encode()
    try:
        images = tf_serving.read_request(body, channels=1).images
    except Refused as refusal:
        images = [] if refusal.status == 400 else None
    assert all(isinstance(image, bytes) or image.dtype == np.uint8 for image in images)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(st.sampled_from([part(FILES[0]), part(b"x", b""), END, b"--B", b"\r\n"]) | st.binary())
)
def test_any_form_is_read_or_refused(pieces):
    try:
        files = forms.files_in(b"".join(pieces), FORM)
    except Refused as refusal:
        files = [] if refusal.status == 400 else None
    assert len(files) <= pieces.count(part(FILES[0])) + pieces.count(part(b"x", b""))


def test_a_form_keeps_its_unnamed_images_and_must_be_whole(client):
    def post(body):
        return client.post("/predict", content=body, headers={"Content-Type": FORM}).json()

    body = part(FILES[0], b"") + part(b"a note", b"") + part(FILES[3])
    assert len(post(body + END)["predictions"]) == 2
    assert "cut short" in post(body)["error"]


def test_pixels_are_limited_by_the_image_and_by_the_request(client):
    def post(*sides):
        files = [("image", encoded(np.zeros((side, side), np.uint8))) for side in sides]
        return client.post("/predict", files=files)

    first, second = post(100, 101).json()["predictions"]
    assert ("label" in first, second["error"]) == (
        True,
        "An image may have 10,000 pixels. One has 10,201.",
    )
    assert post(*[100] * 17).status_code == 413


def test_what_tf_serving_takes_is_taken(client):
    text = base64.encodebytes(FILES[0]).decode().replace("=", "")
    body = json.dumps({"signature_name": "serving_bytes", "instances": [{"b64": text}]}).encode()

    def status(content):
        path = "/v1/models/digits/versions/000001:predict"
        return client.post(path, content=content, headers={"Content-Encoding": "gzip"}).status_code

    bodies = [gzip.compress(body), gzip.compress(body)[:-9], body, gzip.compress(bytes(10**6))]
    assert [*map(status, bodies)] == [200, 400, 400, 413]
    assert "JSON" in client.post("/predict", content=body).json()["error"]
    assert "Base64" in client.post("/predict", content=text).json()["error"]


def test_only_the_named_origins_may_read_an_answer(client):
    for origin, allowed in (("https://a.test", "https://a.test"), ("https://b.test", None)):
        answer = client.post("/predict", content=FILES[0], headers={"Origin": origin})
        assert answer.headers.get("access-control-allow-origin") == allowed


def test_headers_that_never_end_are_cut_off(model):
    with serving(model, upload_seconds=0.1) as client:
        url = client.base_url
        with socket.create_connection((url.host, url.port), timeout=60) as connection:
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost")
            assert connection.recv(99) == b""


def test_a_large_request_takes_turns_and_ends_when_its_client_leaves(model, monkeypatch):
    seen = []
    go_on = threading.Event()
    predictions = Served.predictions

    def held_up(served, images, top_k):
        seen.extend(images)
        go_on.wait()
        return predictions(served, images, top_k)

    body = part(FILES[0]) * 100 + END
    with serving(model) as client:
        monkeypatch.setattr(Served, "predictions", held_up)
        try:
            with half_sent(client.base_url, len(body), body, f"Content-Type: {FORM}\r\n"):
                wait_until(lambda: seen)
            wait_until(lambda: "kcl_queued_requests 0.0" in client.get("/metrics").text)
        finally:
            go_on.set()
        assert client.post("/predict", content=FILES[0]).status_code == 200
    assert len(seen) <= 9
