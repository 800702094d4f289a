"""Running an application until a signal comes, with limits on what it is sent."""

import asyncio
import contextlib
import signal
import socket
import threading
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kcl.errors import InputError

_LARGEST_BODIES_AT_ONCE = 16


class Refused(Exception):
    """A request that gets this status, and the message as its `error`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> JSONResponse:
        headers = {"Retry-After": "1"} if self.status == 503 else None
        message = str(self).encode(errors="backslashreplace").decode()
        return JSONResponse({"error": message}, self.status, headers)


def listening_on(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port} ({error.strerror}). Give another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    """After SIGTERM, it finishes the requests that it has."""
    config = uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=60)
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again when it has ended
    server_for(app).run([listener])


class WholeBodies:
    """Passes a request on once its body has come, so that a slow one holds no place in a queue."""

    def __init__(self, app: ASGIApp, most_bytes: int, most_seconds: float) -> None:
        self._app = app
        self._most_bytes = most_bytes
        self._most_seconds = most_seconds
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        body = bytearray()
        try:
            self._check_size(int(Headers(scope=scope).get("content-length", 0)))
            if await self._read(receive, body):
                await self._app(scope, _replaying(bytes(body), receive), send)
        except Refused as refusal:
            await refusal.response()(scope, receive, send)
        finally:
            self._held_bytes -= len(body)

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise Refused(413, f"A request may have at most {self._most_bytes:,} bytes.")

    async def _read(self, receive: Receive, body: bytearray) -> bool:
        """False if the client has gone."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._most_seconds):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        return False
                    self._take(message.get("body", b""), body)
                    if not message.get("more_body"):
                        return True
        raise Refused(408, f"A request must arrive within {self._most_seconds:g} seconds.")

    def _take(self, chunk: bytes, body: bytearray) -> None:
        self._check_size(len(body) + len(chunk))
        if self._held_bytes + len(chunk) > _LARGEST_BODIES_AT_ONCE * self._most_bytes:
            raise Refused(503, "The server holds too many large requests. Try again.")
        body += chunk
        self._held_bytes += len(chunk)


def _replaying(body: bytes, receive: Receive) -> Receive:
    messages: list[Any] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return messages.pop() if messages else await receive()

    return replay
