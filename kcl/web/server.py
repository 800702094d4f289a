"""The routes of `kcl serve`."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kcl.errors import InputError
from kcl.options.serving import ServerOptions
from kcl.prediction.predictor import Prediction
from kcl.web import tf_serving
from kcl.web.batching import MOST_IMAGES, Batcher
from kcl.web.metrics import Measuring, Metrics
from kcl.web.running import Refused, WholeBodies
from kcl.web.versions import Served, Versions

_MODEL_PATH = re.compile(r"(?P<name>[^/]+?)(/versions/(?P<version>\d+))?(?P<verb>/metadata|:\w+)?")


class Server:
    def __init__(self, versions: Versions, name: str, options: ServerOptions) -> None:
        self._versions = versions
        self._name = name
        self._options = options
        self._batcher = Batcher(options.queue_size)
        self._metrics = Metrics(versions, self._batcher)

    def app(self) -> Starlette:
        options = self._options
        return Starlette(
            routes=[
                Route("/predict", self._predict, methods=["POST"]),
                Route("/v1/models/{rest:path}", self._as_tf_serving, methods=["GET", "POST"]),
                Route("/healthz", self._health),
                Route("/metrics", self._prometheus),
            ],
            middleware=[
                Middleware(Measuring, metrics=self._metrics),
                Middleware(
                    WholeBodies,
                    most_bytes=round(options.max_megabytes * 1e6),
                    most_seconds=options.upload_seconds,
                ),
            ],
            exception_handlers={HTTPException: _as_json},
            lifespan=self._watching_for_versions,
        )

    @contextlib.asynccontextmanager
    async def _watching_for_versions(self, _: Starlette) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(self._options.poll_seconds)
                await asyncio.to_thread(self._versions.refresh)

        watching = asyncio.create_task(watch())
        yield
        watching.cancel()

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok", "version": self._versions.current.number})

    async def _prometheus(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _predict(self, request: Request) -> Response:
        top_k = request.query_params.get("top_k", "1")
        if not re.fullmatch("[1-9][0-9]{0,5}", top_k):
            raise Refused(400, "top_k must be a whole number, at least 1.")
        served = self._versions.current
        with self._batcher.place_in_queue():
            outcomes = await self._outcomes(served, await _files_of(request), int(top_k))
        return JSONResponse({"predictions": [*map(_entry, outcomes)], "version": served.number})

    async def _as_tf_serving(self, request: Request) -> Response:
        served = self._versions.current
        path = _MODEL_PATH.fullmatch(request.path_params["rest"])
        if path is None or path["name"] != self._name:
            raise Refused(404, f"The only model is {self._name}.")
        if path["version"] not in (None, str(served.number)):
            raise Refused(404, f"The only version in service is {served.number}.")
        asked = request.method, path["verb"]
        if asked == ("GET", None):
            return JSONResponse(tf_serving.status(served))
        if asked == ("GET", "/metadata"):
            return JSONResponse(tf_serving.metadata(served, self._name))
        if asked != ("POST", ":predict"):
            raise Refused(400, "Malformed request. GET a model or its /metadata, or POST :predict.")
        with self._batcher.place_in_queue():
            channels = served.predictor.format.channels
            body = await request.body()
            images, in_rows = await asyncio.to_thread(tf_serving.read_request, body, channels)
            outcomes = await self._outcomes(served, images, top_k=len(served.predictor.names))
        return JSONResponse(tf_serving.answer(served, outcomes, in_rows))

    async def _outcomes(
        self, served: Served, images: Sequence[bytes | np.ndarray], top_k: int
    ) -> list[Prediction | InputError]:
        outcomes = await self._batcher.predict(served, images, top_k)
        self._metrics.count(outcomes)
        if all(isinstance(outcome, InputError) for outcome in outcomes):
            raise Refused(400, str(outcomes[0]))
        return outcomes


async def _files_of(request: Request) -> list[bytes]:
    """A form's fields that are no files are passed over, so that no path or URL is ever opened."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return [await request.body()]
    async with request.form(max_files=MOST_IMAGES + 1) as form:
        files = [await part.read() for _, part in form.multi_items() if not isinstance(part, str)]
    if not files:
        raise Refused(400, "The form holds no file. With curl, write -F image=@photo.jpg.")
    return files


def _entry(outcome: Prediction | InputError) -> dict[str, Any]:
    if isinstance(outcome, InputError):
        return {"error": str(outcome)}
    return {name: value for name, value in outcome.to_dict().items() if name != "path"}


async def _as_json(_: Request, error: Any) -> Response:
    return Refused(error.status_code, error.detail).response()
