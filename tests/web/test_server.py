"""kcl serve, over real HTTP on loopback."""

import base64
import contextlib
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import tensorflow as tf

import kcl
from kcl import serve
from kcl.cli.models import ModelOptions
from kcl.options.serving import ServerOptions
from kcl.store.versions import Store
from kcl.web.server import Server
from kcl.web.versions import Served, Versions
from tests.helpers import error_of, finish, start
from tests.learner.conftest import files_in, named, new_learner
from tests.pipelines.test_pixels import encoded
from tests.web.conftest import running, wait_until

IMAGES = named(range(3), 2, "test")[0]
FILES = [encoded(image[..., 0].repeat(3, axis=0)) for image in IMAGES]


@pytest.fixture(scope="module")
def taught():
    learner = new_learner()
    learner.learn(named(range(3), 20))
    learner.set_thresholds(precision=0.9)
    return learner


@pytest.fixture
def model(taught, tmp_path):
    taught.save(tmp_path / "digits", overwrite=True)
    return tmp_path / "digits"


@contextlib.contextmanager
def serving(model, **options):
    server = Server(
        Versions(Store(model), ModelOptions(model=str(model)).predictor_of),
        "digits",
        ServerOptions(poll_seconds=0.02, **options),
    )
    with (
        running(lambda _: server.app(), options.get("upload_seconds", 30)) as address,
        httpx.Client(base_url=address, timeout=120, trust_env=False) as client,
    ):
        yield client


def half_sent(url, length, body, more_headers=""):
    connection = socket.create_connection((url.host, url.port))
    head = f"POST /predict HTTP/1.1\r\nHost: x\r\n{more_headers}Content-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_the_answers_are_those_of_predict_and_a_bad_file_spoils_no_other(taught, model):
    stored = files_in(model)
    expected = [
        {
            "label": each.label,
            "score": pytest.approx(each.score, abs=1e-4),
            "top": [{"label": n, "score": pytest.approx(s, abs=1e-4)} for n, s in each.top],
            "novelty": pytest.approx(each.novelty),
            "unknown": each.unknown,
            "confident": each.confident,
        }
        for each in taught.predict(FILES, top_k=2)
    ]
    with serving(model) as client:
        alone = client.post("/predict?top_k=2", content=FILES[0]).json()
        assert alone == {"predictions": expected[:1], "version": 1}
        parts = [("image", file) for file in (b"no image", *FILES)]
        bad, *good = client.post("/predict?top_k=2", files=parts).json()["predictions"]
        assert (good, "corrupt" in bad["error"]) == (expected, True)
        metrics = client.get("/metrics").text
    unknown = [each["unknown"] for each in (*expected, expected[0])]
    assert f"kcl_unknown_share {np.mean(unknown)}" in metrics
    assert 'kcl_images_total{outcome="unreadable"} 1.0' in metrics
    assert files_in(model) == stored


def test_bad_huge_and_slow_requests_leave_it_serving(model, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(FILES[0])
    with serving(model, max_megabytes=0.01, upload_seconds=1, queue_size=1) as client:
        for request in (
            {"content": b""},
            {"content": FILES[0][:60]},
            {"content": str(photo)},
            {"files": {"image": (None, str(photo))}},
            {"content": b"--", "headers": {"content-type": "multipart/form-data"}},
            {"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            {"content": FILES[0], "params": {"top_k": 0}},
        ):
            answer = client.post("/predict", **request)
            assert (answer.status_code, list(answer.json())) == (400, ["error"]), request
        assert client.post("/predict", content=iter([bytes(6000)] * 2)).status_code == 413
        with half_sent(client.base_url, 10**9, b"") as huge:
            assert b" 413 " in huge.recv(99)
        with half_sent(client.base_url, 500, b"slow") as slow:
            assert client.post("/predict", content=FILES[0]).status_code == 200
            assert b" 408 " in slow.recv(99)
        assert client.get("/healthz").json() == {"status": "ok", "version": 1}


def test_waiting_images_share_a_pass_and_a_full_queue_refuses(model, monkeypatch):
    sizes = []
    busy = threading.Event()
    predictions = Served.predictions

    def held_up(served, images, top_k):
        sizes.append(len(images))
        busy.wait()
        return predictions(served, images, top_k)

    with serving(model, queue_size=6) as client, ThreadPoolExecutor(6) as clients:
        monkeypatch.setattr(Served, "predictions", held_up)
        try:
            answers = [clients.submit(client.post, "/predict", content=file) for file in FILES]
            wait_until(lambda: "kcl_queued_requests 6.0" in client.get("/metrics").text)
            refused = client.post("/predict", content=FILES[0])
        finally:
            busy.set()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        labels = [answer.result().json()["predictions"][0]["label"] for answer in answers]
    assert labels == [each.label for each in kcl.Learner.load(model).predict(FILES)]
    assert sum(sizes) == 6 > len(sizes)


@pytest.mark.system
def test_no_request_fails_while_three_new_versions_come(model):
    learner = kcl.Learner.load(model)
    name = learner.predict(FILES[0])[0].label
    names = {1: name, 2: "second", 3: "third", 4: "fourth"}

    def ask(_):
        answer = client.post("/predict", content=FILES[0]).raise_for_status().json()
        return answer["version"], answer["predictions"][0]["label"]

    answers = []
    with serving(model) as client, ThreadPoolExecutor(16) as clients:
        for version in (2, 3, 4):
            learner.rename(names[version - 1], names[version])
            asking = clients.map(ask, range(500))
            learner.save(model)
            answers += asking
            while answers[-1][0] < version:
                answers += clients.map(ask, range(16))
        answers += clients.map(ask, range(500))
    assert len(answers) >= 2000
    assert set(answers) == names.items()


def test_a_damaged_version_is_passed_over_until_it_is_whole(model, tmp_path):
    learner = kcl.Learner.load(model)
    learner.rename("one", "uno")
    learner.save(tmp_path / "other")
    state = tmp_path / "other/versions/000001/state.npz"
    whole = state.read_bytes()
    state.write_bytes(whole[:100])
    with serving(model) as client:
        shutil.copytree(tmp_path / "other/files", model / "files", dirs_exist_ok=True)
        state.parent.rename(model / "versions/000002")
        wait_until(lambda: "kcl_failed_loads 1.0" in client.get("/metrics").text)
        assert client.post("/predict", content=FILES[0]).json()["version"] == 1
        (model / "versions/000002/state.npz").write_bytes(whole)
        wait_until(lambda: client.get("/healthz").json()["version"] == 2)


def test_tf_servings_protocol_gives_what_the_export_does(taught, model, tmp_path):
    taught.export(tmp_path / "export")
    signatures = tf.saved_model.load(str(tmp_path / "export")).signatures
    files = [*FILES, b"no image"]
    forms = {
        "serving_default": ("images", IMAGES, IMAGES.tolist()),
        "serving_bytes": (
            "image_bytes",
            files,
            [{"b64": base64.b64encode(f).decode()} for f in files],
        ),
    }
    with serving(model) as client:
        [status] = client.get("/v1/models/digits").json()["model_version_status"]
        assert (status["version"], status["state"]) == ("1", "AVAILABLE")
        metadata = client.get("/v1/models/digits/versions/1/metadata").json()["metadata"]
        for signature, (name, tensor, values) in forms.items():

            def ask(**request):
                request["signature_name"] = signature  # noqa: B023
                return client.post("/v1/models/digits:predict", json=request).json()

            exported = signatures[signature](**{name: tf.constant(tensor)})
            outputs = ask(inputs=values)["outputs"]
            described = metadata["signature_def"]["signature_def"][signature]
            assert described["inputs"].keys() == {name}
            assert described["outputs"].keys() == outputs.keys() == exported.keys()
            for key in ("score", "scores", "novelty", "unknown", "confident"):
                np.testing.assert_allclose(outputs[key], exported[key], atol=1e-4, err_msg=key)
            for key in ("label", "classes"):
                assert outputs[key] == exported[key].numpy().astype(str).tolist()
            assert [*map(bool, outputs["error"])] == [*map(bool, exported["error"].numpy())]
            assert ask(inputs={name: values})["outputs"]["label"] == outputs["label"]
            for instances in (values, [{name: value} for value in values]):
                rows = ask(instances=instances)["predictions"]
                assert [row["label"] for row in rows] == outputs["label"]


def test_tf_servings_protocol_refuses_as_that_server_does(model):
    image = IMAGES[0].tolist()
    with serving(model) as client:
        for path in ("other:predict", "digits/versions/9:predict"):
            assert client.post(f"/v1/models/{path}", json={"inputs": [image]}).status_code == 404
        for request in (
            [],
            {"instances": [image], "inputs": [image]},
            {"instances": []},
            {"instances": [image, image[1:]]},
            {"instances": [[[[256]]]]},
            {"instances": [[[[0.5]]]]},
            {"inputs": {"pixels": [image]}},
            {"inputs": [image], "signature_name": ["serving_default"]},
            {"instances": ["/a/path.png"], "signature_name": "serving_bytes"},
            {"instances": [{"b64": "AAAA"}], "signature_name": "serving_bytes"},
        ):
            answer = client.post("/v1/models/digits:predict", json=request)
            assert (answer.status_code, list(answer.json())) == (400, ["error"]), request


def test_a_port_that_is_taken_is_named(model, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [f"--model={model}", f"--port={taken.getsockname()[1]}"]
        assert "Give another --port" in error_of(serve.main, flags, capsys)


@pytest.mark.system
def test_the_command_prints_its_address_and_finishes_a_request_after_sigterm(model):
    process = start("kcl.serve", f"--model={model}", "--port=0")
    try:
        url = httpx.URL(process.stdout.readline().split()[-1])
        assert url.host == "127.0.0.1"
        with half_sent(url, len(FILES[0]), FILES[0][:9]) as connection:
            httpx.get(
                url.join("/v1/models/digits"), timeout=120, trust_env=False
            ).raise_for_status()
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: not listens(url))
            connection.sendall(FILES[0][9:])
            assert b" 200 " in connection.recv(99)
        assert finish(process) == ("", "")
    finally:
        process.kill()


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex((url.host, url.port)) == 0
