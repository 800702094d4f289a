"""Only the person who has the printed address gets in, and no other site can act for them."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kcl.display.pages import render

_HOW_TO_GET_IN = (
    "Open the whole address that kcl review printed. It is a new one each time that it starts."
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self' data:; script-src 'self'; connect-src 'self'; "
        "style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """The token begins every path. A cookie would also go to other ports of this machine."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token
        self._hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan" or self._admits(scope):
            await self._app(scope, receive, send_with_headers)
        else:
            refusal = HTMLResponse(render("review/refusal.html", reason=_HOW_TO_GET_IN), 403)
            await refusal(scope, receive, send_with_headers)

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host")
        token = scope["path"].removeprefix("/").partition("/")[0]
        own_origin = f"http://{host}"
        origin = headers.get("origin", own_origin if scope.get("method") == "GET" else None)
        has_token = secrets.compare_digest(token.encode(errors="replace"), self._token.encode())
        return has_token and host in self._hosts and origin == own_origin
