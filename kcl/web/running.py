"""Running an application until a signal comes, with limits on what it is sent."""

import asyncio
import contextlib
import signal
import socket
import threading
import zlib
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from kcl.errors import InputError

_LARGEST_BODIES_AT_ONCE = 4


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


def server_for(app: ASGIApp, header_seconds: float = 30) -> uvicorn.Server:
    """After SIGTERM, it finishes the requests that it has."""

    class Impatient(H11Protocol):
        """Closes a connection on which the next request's headers do not end in time."""

        header_timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self.await_headers()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self.await_headers()

        def await_headers(self) -> None:
            if self.header_timer:
                self.header_timer.cancel()
            self.header_timer = self.loop.call_later(header_seconds, self.close_if_waiting)

        def close_if_waiting(self) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self.transport.close()

    config = uvicorn.Config(
        app, http=Impatient, log_level="error", lifespan="on", timeout_graceful_shutdown=60
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket, header_seconds: float = 30) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again when it has ended
    server_for(app, header_seconds).run([listener])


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
            headers = Headers(scope=scope)
            self._check_size(int(headers.get("content-length", 0)))
            if await self._read(receive, body):
                self._decode(body, headers.get("content-encoding", "identity").lower())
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

    def _decode(self, body: bytearray, encoding: str) -> None:
        """Inflates a body in place, up to the same limit."""
        if encoding == "identity":
            return
        if encoding != "gzip":
            raise Refused(415, "The only Content-Encoding is gzip.")
        inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        try:
            inflated = inflater.decompress(body, self._most_bytes + 1)
        except zlib.error as error:
            raise Refused(400, "The body is not in gzip, as its Content-Encoding says.") from error
        self._held_bytes -= len(body)
        body.clear()
        self._take(inflated, body)
        if not inflater.eof:
            raise Refused(400, "The body's gzip is cut short.")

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
