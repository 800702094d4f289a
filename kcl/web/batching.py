"""Images that arrive while the network is busy go through it together."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from kcl.backend.machine import usable_cores
from kcl.errors import InputError
from kcl.prediction.predictor import Prediction
from kcl.web.running import Refused
from kcl.web.versions import Served

MOST_IMAGES = 256  # of one request
_BATCH_SIZES = (8, 4, 2, 1)  # the encoder would split or pad any other


class _Waiting(NamedTuple):
    served: Served
    pixels: np.ndarray
    top_k: int
    answer: asyncio.Future[Prediction]


class Batcher:
    """It belongs to one event loop. No image waits for a batch to fill."""

    def __init__(self, most_requests: int) -> None:
        self.requests = 0
        self._most_requests = most_requests
        self._waiting: list[_Waiting] = []
        self._working: asyncio.Task | None = None
        self._decoders = ThreadPoolExecutor(usable_cores())
        self._network = ThreadPoolExecutor(1)

    @contextlib.contextmanager
    def place_in_queue(self) -> Iterator[None]:
        if self.requests >= self._most_requests:
            raise Refused(503, f"The queue is full, with {self.requests} requests. Try again.")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    async def predict(
        self, served: Served, images: Sequence[bytes | np.ndarray], top_k: int
    ) -> list[Prediction | InputError]:
        if len(images) > MOST_IMAGES:
            raise Refused(413, f"A request may have at most {MOST_IMAGES} images.")
        return await asyncio.gather(*(self._predict_one(served, image, top_k) for image in images))

    async def _predict_one(
        self, served: Served, image: bytes | np.ndarray, top_k: int
    ) -> Prediction | InputError:
        loop = asyncio.get_running_loop()
        pixels = await loop.run_in_executor(self._decoders, served.fitted, image)
        if isinstance(pixels, InputError):
            return pixels
        waiting = _Waiting(served, pixels, top_k, loop.create_future())
        self._waiting.append(waiting)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await waiting.answer

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            batch = self._next_batch()
            served, _, top_k, _ = batch[0]
            images = [each.pixels for each in batch]
            made = loop.run_in_executor(self._network, served.predictions, images, top_k)
            await asyncio.wait([made])
            for row, each in enumerate(batch):
                if each.answer.done():  # it was cancelled
                    continue
                error = made.exception()
                if error is None:
                    each.answer.set_result(made.result()[row])
                else:
                    each.answer.set_exception(error)

    def _next_batch(self) -> list[_Waiting]:
        """The oldest image, with others for the same version and the same `top_k`."""
        first = self._waiting[0]
        alike = [
            each
            for each in self._waiting
            if each.served is first.served and each.top_k == first.top_k
        ]
        batch = alike[: next(size for size in _BATCH_SIZES if size <= len(alike))]
        taken = {each.answer for each in batch}
        self._waiting = [each for each in self._waiting if each.answer not in taken]
        return batch
