"""The routes of `kcl serve`."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any, TypeVar

import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kcl.errors import InputError
from kcl.options.serving import ServerOptions
from kcl.prediction.predictor import Prediction
from kcl.web import forms, tf_serving
from kcl.web.batching import Batcher
from kcl.web.metrics import Measuring, Metrics
from kcl.web.running import Refused, WholeBodies
from kcl.web.versions import Served, Versions

T = TypeVar("T")

_MODEL_PATH = re.compile(
    r"(?P<name>[^/]+?)(/versions/(?P<version>[0-9]{1,19}))?(?P<verb>/metadata|:\w+)?"
)


class Server:
    def __init__(self, versions: Versions, name: str, options: ServerOptions) -> None:
        self._versions = versions
        self._name = name
        self._options = options
        self._batcher = Batcher(options.queue_size, most_pixels=round(options.max_megapixels * 1e6))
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
                Middleware(
                    CORSMiddleware,
                    allow_origins=[origin.rstrip("/") for origin in options.allow_origin],
                    allow_methods=["GET", "POST"],
                    allow_headers=["Content-Encoding"],
                ),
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
            files = [await request.body()]
            content_type = request.headers.get("content-type", "")
            if content_type.lower().startswith("multipart/"):
                files = await asyncio.to_thread(forms.files_in, files[0], content_type)
            outcomes = await self._outcomes(request, served, files, int(top_k))
        return JSONResponse({"predictions": [*map(_entry, outcomes)], "version": served.number})

    async def _as_tf_serving(self, request: Request) -> Response:
        served = self._versions.current
        path = _MODEL_PATH.fullmatch(request.path_params["rest"])
        if path is None or path["name"] != self._name:
            raise Refused(404, f"The only model is {self._name}.")
        if path["version"] and int(path["version"]) != served.number:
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
            images, in_rows = await self._batcher.alone(tf_serving.read_request, body, channels)
            outcomes = await self._outcomes(
                request, served, images, top_k=len(served.predictor.names)
            )
        return JSONResponse(tf_serving.answer(served, outcomes, in_rows))

    async def _outcomes(
        self, request: Request, served: Served, images: Sequence[bytes | np.ndarray], top_k: int
    ) -> list[Prediction | InputError]:
        outcomes = await _unless_abandoned(request, self._batcher.predict(served, images, top_k))
        self._metrics.count(outcomes)
        if all(isinstance(outcome, InputError) for outcome in outcomes):
            raise Refused(400, str(outcomes[0]))
        return outcomes


async def _unless_abandoned(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Stops the work if the client leaves. The request's body must have been read."""
    working = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Refused(499, "The client has left.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _entry(outcome: Prediction | InputError) -> dict[str, Any]:
    if isinstance(outcome, InputError):
        return {"error": str(outcome)}
    return {name: value for name, value in outcome.to_dict().items() if name != "path"}


async def _as_json(_: Request, error: Any) -> Response:
    return Refused(error.status_code, error.detail).response()
