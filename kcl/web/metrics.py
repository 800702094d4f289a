"""What a server tells Prometheus."""

import time
from collections import deque
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kcl.errors import InputError
from kcl.prediction.predictor import Prediction
from kcl.web.batching import Batcher
from kcl.web.versions import Versions

_RECENT_IMAGES = 1000


class Metrics:
    def __init__(self, versions: Versions, batcher: Batcher) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("kcl_requests", "POST requests.", ["status"], registry=registry)
        self.seconds = Histogram("kcl_request_seconds", "Their duration.", registry=registry)
        self._images = Counter("kcl_images", "Their images.", ["outcome"], registry=registry)
        self._recently_unknown = deque[bool](maxlen=_RECENT_IMAGES)
        gauges = {
            "kcl_unknown_share": ("Of the last images that were labelled.", self._unknown_share),
            "kcl_version": ("The version in service.", lambda: versions.current.number),
            "kcl_failed_loads": ("New versions that did not load.", lambda: versions.failures),
            "kcl_queued_requests": ("Those that are being answered.", lambda: batcher.requests),
        }
        for name, (meaning, value) in gauges.items():
            Gauge(name, meaning, registry=registry).set_function(value)

    def _unknown_share(self) -> float:
        return sum(self._recently_unknown) / max(len(self._recently_unknown), 1)

    def count(self, outcomes: Sequence[Prediction | InputError]) -> None:
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                self._images.labels("unreadable").inc()
            else:
                self._images.labels("unknown" if outcome.unknown else "known").inc()
                self._recently_unknown.append(bool(outcome.unknown))


class Measuring:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["method"] == "POST":
                self._metrics.requests.labels(message["status"]).inc()
                self._metrics.seconds.observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, noting)
