"""Images that arrive while the network is busy go through it together."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kcl.backend.machine import usable_cores
from kcl.errors import InputError
from kcl.prediction.predictor import Prediction
from kcl.web.running import Refused
from kcl.web.versions import Served

T = TypeVar("T")

MOST_IMAGES = 256  # of one request
_LARGEST_IMAGES_A_REQUEST = 16
_SMALL = 2_000_000  # pixels; larger images are decoded one at a time
_BATCH_SIZES = (8, 4, 2, 1)  # the encoder would split or pad any other


class _Waiting(NamedTuple):
    served: Served
    pixels: np.ndarray
    top_k: int
    answer: asyncio.Future[Prediction]


class Batcher:
    """It belongs to one event loop. No image waits for a batch to fill."""

    def __init__(self, most_requests: int, most_pixels: int) -> None:
        self._most_pixels = most_pixels
        self._costly = ThreadPoolExecutor(1)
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
        loop = asyncio.get_running_loop()
        sizes = await loop.run_in_executor(self._decoders, list, map(served.pixels_of, images))
        most = _LARGEST_IMAGES_A_REQUEST * self._most_pixels
        if sum(size for size in sizes if size <= self._most_pixels) > most:
            raise Refused(413, f"A request may have at most {most:,} pixels.")

        # A request has a few images under way at a time, so that others get their turns.
        under_way = asyncio.Semaphore(_BATCH_SIZES[0] if max(sizes) <= _SMALL else 1)

        async def in_turn(image: bytes | np.ndarray, size: int) -> Prediction | InputError:
            async with under_way:
                return await self._predict_one(served, image, size, top_k)

        return await asyncio.gather(*map(in_turn, images, sizes))

    async def alone(self, work: Callable[..., T], *arguments: Any) -> T:
        """Does work that takes much memory, and never two such at once."""
        return await asyncio.get_running_loop().run_in_executor(self._costly, work, *arguments)

    async def _predict_one(
        self, served: Served, image: bytes | np.ndarray, size: int, top_k: int
    ) -> Prediction | InputError:
        if size > self._most_pixels:
            return InputError(f"An image may have {self._most_pixels:,} pixels. One has {size:,}.")
        loop = asyncio.get_running_loop()
        decoders = self._decoders if size <= _SMALL else self._costly
        pixels = await loop.run_in_executor(decoders, served.fitted, image)
        if isinstance(pixels, InputError):
            return pixels
        waiting = _Waiting(served, pixels, top_k, loop.create_future())
        self._waiting.append(waiting)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await waiting.answer

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while waiting := [each for each in self._waiting if not each.answer.done()]:
            self._waiting = waiting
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
