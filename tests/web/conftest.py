import contextlib
import threading
import time

import keras
import pytest

import kcl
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

    @contextlib.contextmanager
    def open(self):
        def app_for(port):
            self.pages = ReviewPages(Session(Store(self.model), None, [str(self.new)]), port)
            return self.pages.app()

        with running(app_for):
            yield self.pages.address


@pytest.fixture
def reviewed(tmp_path):
    return Reviewed(tmp_path)
