import contextlib
import threading
import time

import keras
import numpy as np
import pytest
from PIL import Image

import kcl
from kcl import update
from kcl.prediction.reading import image_files
from kcl.store.versions import Store
from kcl.web.review.pages import ReviewPages
from kcl.web.review.session import Session
from kcl.web.running import address_of, listening_on, server_for
from tests.helpers import write_folder
from tests.learner.conftest import named

TRICKY = '<img src=x onerror="alert(1)">&'


@contextlib.contextmanager
def running(app_for, header_seconds=30):
    """Yields the address of a real server on loopback."""
    with listening_on("127.0.0.1", 0) as listener:
        server = server_for(app_for(listener.getsockname()[1]), header_seconds)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield address_of(listener)
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError


class Reviewed:
    """A learner of three digits, of which one photo of a zero was taught as a one."""

    def __init__(self, root):
        self.model = root / "model"
        self.photos = write_folder(root / "photos", *named(range(3), 20))
        self.planted = self.photos / "one/planted.png"
        (self.photos / "zero/0.png").rename(self.planted)
        self.new = write_folder(root / "new", named([4], 3)[0], ["."] * 3)
        self.learner = kcl.Learner.create(self._network(), input_range=(0, 1))
        self.learner.learn(self.photos)
        self.learner.rename("two", TRICKY)
        self.learner.save(self.model)

    @staticmethod
    def _network():
        """Its features are pooled from maps, which have a channel for each pixel near a place."""
        kernel = keras.initializers.Orthogonal(seed=0)
        maps = keras.layers.Conv2D(48, 7, kernel_initializer=kernel)
        return keras.Sequential([keras.Input((8, 8, 1)), maps])

    def labels(self):
        return {each.path: each.label for each in kcl.Learner.load(self.model).examples()}

    def key_of(self, path):
        return next(each.id for each in self.learner.examples() if each.path == str(path))

    def update(self, *flags):
        assert update.main([f"--model={self.model}", *flags]) == 0

    def open(self):
        return reviewing(self.model, self.new)


@contextlib.contextmanager
def reviewing(model, photos, untaught=None):
    """Yields the page's address once all new photos have been read."""
    session = Session(Store(model), files=[*image_files([photos])], untaught=untaught)
    addresses = []

    def app_for(port):
        pages = ReviewPages(session, port)
        addresses.append(pages.address)
        return pages.app()

    with contextlib.closing(session), running(app_for):
        wait_until(lambda: not session.pile.is_reading)
        yield addresses[0]


class Unlabelled:
    """Twelve photos of each of three colours, and a learner that knows nothing."""

    def __init__(self, root):
        self.model = root / "model"
        self.photos = root / "pile"
        self.photos.mkdir()
        random = np.random.default_rng(0)
        for channel, colour in enumerate(("red", "green", "blue")):
            for number in range(12):
                pixels = random.integers(0, 60, (8, 8, 3), np.uint8)
                pixels[..., channel] += 150
                Image.fromarray(pixels).save(self.photos / f"{colour}_{number}.png")
        self.network = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten()])

    def learner(self):
        return kcl.Learner.create(self.network, input_range=(0, 1))

    def open(self):
        return reviewing(self.model, self.photos, self.learner())


@pytest.fixture
def unlabelled(tmp_path):
    return Unlabelled(tmp_path)


@pytest.fixture
def reviewed(tmp_path):
    return Reviewed(tmp_path)
