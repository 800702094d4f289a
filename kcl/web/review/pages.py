"""The routes of `kcl review`."""

import functools
import os
import re
import secrets
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route

from kcl.display.pages import render
from kcl.errors import Failure, InputError
from kcl.web.review import pictures
from kcl.web.review.findings import Card
from kcl.web.review.guard import Guard
from kcl.web.review.session import Session
from kcl.web.running import Refused, WholeBodies

PER_PAGE = 24
_KEY = re.compile("p[0-9]{1,9}|[0-9a-f]{16}")
_VIEWS = {
    "suspects": "Suspected labels",
    "copies": "Conflicts and copies",
    "mistakes": "Mistakes",
    "photos": "New photos",
    "examples": "All examples",
}


class ReviewPages:
    def __init__(self, session: Session, port: int) -> None:
        self._session = session
        self._port = port
        self._token = secrets.token_urlsafe(24)
        self.address = f"http://127.0.0.1:{port}/{self._token}/"

    def app(self) -> Starlette:
        routes = [
            Route("/", self._overview),
            *(Route(f"/{view}", functools.partial(self._grid, view)) for view in _VIEWS),
            Route("/nearest", self._nearest),
            Route("/photo/{key}", self._photo),
            Route("/evidence/{key}", self._evidence),
            Route("/change/{key}", self._change, methods=["POST"]),
            Route("/changes", self._changes),
            Route("/save", self._save, methods=["POST"]),
            Route("/review.js", self._script),
        ]
        return Starlette(
            routes=[Mount(f"/{self._token}", routes=routes)],
            middleware=[
                Middleware(Guard, token=self._token, port=self._port),
                Middleware(WholeBodies, most_bytes=10_000, most_seconds=10),
            ],
        )

    def _page(self, template: str, view: str, status: int = 200, **values: Any) -> Response:
        session = self._session
        text = render(
            template,
            view=view,
            views=_VIEWS,
            model=session.store.path.resolve().name,
            version=session.learner.version,
            changes=dict(session.changes),
            exists=os.path.isfile,
            **values,
        )
        return HTMLResponse(text, status)

    def _card(self, key: str) -> Card:
        card = self._session.findings.find(key) if _KEY.fullmatch(key) else None
        if card is None:
            raise Refused(404, "There is no such photo.")
        return card

    def _script(self, _: Request) -> Response:
        return Response(render("review.js"), media_type="text/javascript")

    def _overview(self, _: Request) -> Response:
        session = self._session
        versions = [
            (version.number, version.stated("history", if_damaged=[{}])[-1])
            for version in reversed(session.store.versions())
        ]
        return self._page(
            "review_overview.html",
            view="",
            scores=session.findings.scores(),
            counts=session.learner.image_counts,
            versions=versions,
        )

    def _grid(self, view: str, request: Request) -> Response:
        findings = self._session.findings
        name = request.query_params.get("class")
        listed = findings.examples(name) if view == "examples" else findings.listed(view)
        pages = max(-(-listed.size // PER_PAGE), 1)
        asked = re.fullmatch("[1-9][0-9]{0,8}", request.query_params.get("page", ""))
        page = min(int(asked[0]) if asked else 1, pages)
        places = range(listed.size)[(page - 1) * PER_PAGE : page * PER_PAGE]
        return self._page(
            "review_grid.html",
            view=view,
            cards=[*map(listed.card, places)],
            total=listed.size,
            page=page,
            pages=pages,
            query={} if name is None else {"class": name},
            classes=[*findings.snapshot.classes.ids, *self._session.new_classes()],
            shows_evidence=pictures.shows_evidence(findings.snapshot),
        )

    def _nearest(self, request: Request) -> Response:
        """Apart from the grid, since it searches the whole catalogue."""
        cards = [*map(self._card, request.query_params.getlist("key")[:PER_PAGE])]
        nearest = self._session.findings.nearest(cards)
        return JSONResponse(
            {
                key: [{"key": example.id, "label": example.label} for example in examples]
                for key, examples in nearest.items()
            }
        )

    def _photo(self, request: Request) -> Response:
        card = self._card(request.path_params["key"])
        return _jpeg(pictures.photo(self._session.findings.snapshot, card))

    def _evidence(self, request: Request) -> Response:
        snapshot = self._session.findings.snapshot
        card = self._card(request.path_params["key"])
        name = request.query_params.get("class", "")
        if name not in snapshot.classes.ids or not pictures.shows_evidence(snapshot):
            raise Refused(404, "There is no evidence to show.")
        return _jpeg(pictures.evidence(snapshot, card, name))

    async def _change(self, request: Request) -> Response:
        card = self._card(request.path_params["key"])
        async with request.form(max_files=0) as form:
            labels = {"label": str(form.get("label", "")), "remove": None, "undo": card.label}
            action = str(form.get("action"))
        if action not in labels:
            raise Refused(400, f"The actions are {', '.join(labels)}.")
        try:
            await run_in_threadpool(self._session.ask, card, labels[action])
        except InputError as error:
            raise Refused(400, str(error)) from error
        changes = self._session.changes
        label = changes[card.key].label if card.key in changes else None
        return JSONResponse({"pending": card.key in changes, "label": label, "count": len(changes)})

    def _changes(self, _: Request, problem: str = "") -> Response:
        session = self._session
        preview = None
        try:
            preview = session.preview() if session.changes else None
        except (InputError, Failure) as error:
            problem = str(error)
        return self._page(
            "review_changes.html",
            view="changes",
            status=409 if problem else 200,
            before=session.findings.scores(),
            preview=preview,
            problem=problem,
        )

    def _save(self, request: Request) -> Response:
        edition = request.query_params.get("edition", "")
        try:
            self._session.save(int(edition) if re.fullmatch("[0-9]{1,9}", edition) else -1)
        except (InputError, Failure, OSError) as error:
            return self._changes(request, problem=f"Nothing was saved. {error}")
        return RedirectResponse("./", 303)


def _jpeg(content: bytes | None) -> Response:
    if content is None:
        raise Refused(410, "This photo has gone.")
    return Response(content, media_type="image/jpeg")
