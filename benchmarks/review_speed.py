"""How long the review page takes to answer, over HTTP on loopback.

    python -m benchmarks.review_speed [NEW_PHOTOS [EXAMPLES]]

A photo is its class's pattern with noise, in 384 features. Its pictures are not fetched.
"""

import contextlib
import re
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from benchmarks.photo_features import as_images, learner_of_features
from kcl.store.versions import Store
from kcl.web.review.pages import ReviewPages
from kcl.web.review.session import Session
from kcl.web.running import address_of, listening_on, server_for

CLASSES = 100


def session_in(folder: Path, new: int, examples: int) -> Session:
    random = np.random.default_rng(0)
    labels = np.arange(new + examples) % CLASSES
    noise = random.standard_normal((len(labels), 384), np.float32)
    images = as_images(random.standard_normal((CLASSES, 384), np.float32)[labels] + 2 * noise)
    learner = learner_of_features()
    learner.learn((images[new:], labels[new:]))
    learner.save(folder / "model")
    files = [str(folder / f"{number}.png") for number in range(new)]
    for file, image in zip(files, images, strict=False):
        Image.fromarray(image).save(file)
    session = Session(Store(folder / "model"), files=files)
    while session.pile.is_reading:
        time.sleep(0.1)
    session.state().findings.found["copies"].result()
    return session


def report(title: str, work: Callable[[int], object]) -> None:
    times = []
    for turn in range(1, 21):
        start = time.perf_counter()
        work(turn)
        times.append(time.perf_counter() - start)
    print(f"{title}: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")


def measure(client: httpx.Client) -> None:
    def keys(view: str, page: int = 1) -> list[str]:
        text = client.get(view, params={"page": page}).raise_for_status().text
        return re.findall(r'data-key="(\w+)"', text)

    def label(chosen: list[str], name: str) -> None:
        form = {"action": "label", "label": name, "key": chosen}
        client.post("change", data=form).raise_for_status()

    shown = keys("groups")

    def name_a_group(turn: int) -> None:
        label(shown[:24], f"group {turn}")
        shown[:] = keys("groups")

    examples = keys("examples")
    report("A page of new photos", lambda turn: keys("photos", turn))
    report("A page of examples", lambda turn: keys("examples", turn))
    report("A label for an example", lambda turn: label([examples[turn]], "1"))
    report("A group's name, and the new groups", name_a_group)


def main(new: int = 10_000, examples: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as folder, listening_on("127.0.0.1", 0) as listener:
        session = session_in(Path(folder), new, examples)
        pages = ReviewPages(session, port=listener.getsockname()[1])
        server = server_for(pages.app())
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        origin = {"origin": address_of(listener)}
        client = httpx.Client(base_url=pages.address, headers=origin, timeout=60, trust_env=False)
        with contextlib.closing(session), client:
            measure(client)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
