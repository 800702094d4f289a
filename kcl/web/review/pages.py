"""The routes of `kcl review`."""

import functools
import re
import secrets
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route

from kcl.display.pages import render
from kcl.errors import Failure, InputError
from kcl.learner.examples import nearest_to
from kcl.learner.learner import Learner
from kcl.learner.report_page import accuracy_text
from kcl.web.review import pictures, views
from kcl.web.review.cards import Card
from kcl.web.review.guard import Guard
from kcl.web.review.saving import Saving
from kcl.web.review.session import Session, State
from kcl.web.running import Refused, WholeBodies

_KEY = re.compile("[0-9a-f]{16}")
_NEAREST = 3
_VIEWS = ("", *views.OF_NEW_PHOTOS, *views.OF_EXAMPLES, "changes")


class ReviewPages:
    def __init__(self, session: Session, port: int) -> None:
        self._session = session
        self._saving = Saving(session)
        self._port = port
        self._token = secrets.token_urlsafe(24)
        self._accuracies: dict[str, float | None] = {}  # by revision
        self.address = f"http://127.0.0.1:{port}/{self._token}/"

    def app(self) -> Starlette:
        routes = [
            *(Route(f"/{view}", functools.partial(self._view, view)) for view in _VIEWS),
            Route("/progress", self._progress),
            Route("/nearest", self._nearest),
            Route("/accuracy/{version:int}", self._accuracy),
            Route("/photo/{key}", self._photo),
            Route("/evidence/{key}", self._evidence),
            Route("/change", self._change, methods=["POST"]),
            Route("/save", self._save, methods=["POST"]),
            Route("/review.js", self._script),
        ]
        return Starlette(
            routes=[Mount(f"/{self._token}", routes=routes)],
            middleware=[
                Middleware(Guard, token=self._token, port=self._port),
                Middleware(WholeBodies, most_bytes=100_000, most_seconds=10),
            ],
        )

    def _view(self, view: str, request: Request, problem: str = "") -> Response:
        query = dict(request.query_params)
        try:
            state = self._session.state()
            if state.findings is None and view in ("", *views.OF_EXAMPLES):
                return RedirectResponse("groups", 303)
            try:
                template, values = self._shown(state, view, query)
            except views.NotYet as work:
                template, values = "waiting", {"work": str(work)}
        except (InputError, Failure) as error:
            return HTMLResponse(render("review/refusal.html", reason=str(error)), 409)
        common = self._common(state) | {"view": view, "query": query, "problem": problem}
        page = render(f"review/{template}.html", **common | values)
        return HTMLResponse(page, 409 if problem else 200)

    def _shown(self, state: State, view: str, query: views.Query) -> views.Shown:
        if view in views.OF_EXAMPLES:
            return views.examples(state, view, query)
        if view == "groups":
            return views.groups(state, query)
        if view == "photos":
            return views.photos(state, query)
        if view == "changes":
            return views.changes(state, self._saving, query)
        return views.overview(state, self._session.store)

    def _common(self, state: State) -> dict[str, Any]:
        store = self._session.store
        pile = self._session.pile
        links = views.OF_NEW_PHOTOS if pile.total else {}
        if state.findings:
            links = {"": "Overview", **links, **views.OF_EXAMPLES}
        return {
            "links": links,
            "titles": views.OF_NEW_PHOTOS | views.OF_EXAMPLES,
            "model": store.path.resolve().name,
            "model_flag": shlex.quote(f"--model={store.path}"),
            "state": state,
            "changes": state.changes,
            "pile": pile,
            "accuracy_text": accuracy_text,
            "shows_evidence": state.findings and pictures.shows_evidence(state.findings.snapshot),
        }

    def _script(self, _: Request) -> Response:
        return Response(render("review/review.js"), media_type="text/javascript")

    def _progress(self, _: Request) -> Response:
        pile = self._session.pile
        return JSONResponse({"reading": pile.is_reading, "done": pile.done, "total": pile.total})

    def _accuracy(self, request: Request) -> Response:
        """Scores a version when the overview asks, since that means loading it."""
        session = self._session
        try:
            state = session.state()
            version = session.store.version(number=request.path_params["version"])
            if state.findings and version.revision == state.revision:
                self._accuracies[version.revision] = state.findings.scores.result().accuracy
            if version.revision not in self._accuracies:
                older = Learner.load(
                    session.store.path, version=version.number, method=session.method
                )
                self._accuracies[version.revision] = older.evaluate().accuracy
        except InputError as error:
            raise Refused(404, str(error)) from error
        return JSONResponse({"accuracy": self._accuracies[version.revision]})

    def _nearest(self, request: Request) -> Response:
        """Apart from the grid, since it searches the whole catalogue."""
        state = self._session.state()
        findings = state.findings
        if findings is None or not findings.snapshot.fit.catalogue.has_features.any():
            return JSONResponse({})
        new = state.new.photos
        features = {
            key: new.features[new.places[key]] if key in new.places else findings.features_of(key)
            for key in filter(_KEY.fullmatch, request.query_params.getlist("key")[: views.PER_PAGE])
        }
        known = {key: each for key, each in features.items() if each is not None}
        found = nearest_to(findings.snapshot.fit, np.array([*known.values()]), _NEAREST + 1)
        return JSONResponse(
            {
                key: [{"key": e.id, "label": e.label} for e in examples if e.id != key][:_NEAREST]
                for key, examples in zip(known, found, strict=True)
            }
        )

    def _photo(self, request: Request) -> Response:
        state = self._session.state()
        card = _card(state, request.path_params["key"])
        reading = self._session.pile.embedder.reading
        is_large = "large" in request.query_params
        return _jpeg(card, pictures.photo(card, reading, state.start.catalogue, is_large))

    def _evidence(self, request: Request) -> Response:
        state = self._session.state()
        card = _card(state, request.path_params["key"])
        name = request.query_params.get("class", "")
        snapshot = state.findings and state.findings.snapshot
        if not (snapshot and name in snapshot.classes.ids and pictures.shows_evidence(snapshot)):
            raise Refused(404, "There is no evidence to show.")
        return _jpeg(card, pictures.evidence(snapshot, card, name))

    async def _change(self, request: Request) -> Response:
        async with request.form(max_files=0, max_fields=views.MOST_AT_ONCE + 2) as form:
            keys = [*map(str, form.getlist("key"))]
            asked = str(form.get("action")), str(form.get("label", ""))
        try:
            return JSONResponse(await run_in_threadpool(self._changed, keys, *asked))
        except (InputError, Failure) as error:
            raise Refused(400, str(error)) from error

    def _changed(self, keys: Sequence[str], action: str, label: str) -> dict[str, Any]:
        session = self._session
        state = session.state()
        if action == "label":
            session.label([_card(state, key) for key in keys], label)
        elif action == "remove":
            session.remove([_card(state, key) for key in keys])
        elif action == "undo":
            session.undo(keys)
        elif action == "undo_last":
            keys = session.undo_last()
        else:
            raise InputError("The actions are label, remove, undo and undo_last.")
        state = session.state()
        changes = {key: state.changes.get(key) for key in keys}
        return {
            "photos": {
                key: change and {"kind": change.kind, "text": change.text}
                for key, change in changes.items()
            },
            "count": len(state.to_save),
            "classes": state.class_names,
        }

    def _save(self, request: Request) -> Response:
        try:
            version = self._saving.save(request.query_params.get("edition", ""))
        except (InputError, Failure, OSError) as error:
            return self._view("changes", request, problem=f"Nothing was saved. {error}")
        return RedirectResponse(f"./?saved={version}", 303)


def _card(state: State, key: str) -> Card:
    card = state.find(key) if _KEY.fullmatch(key) else None
    if card is None and key in state.changes:
        card = state.changes[key].card
    if card is None:
        raise Refused(404, "There is no such photo. Load the page again.")
    return card


def _jpeg(card: Card, content: bytes | None) -> Response:
    if content is None:
        raise Refused(410, f"This photo is no longer at {card.path}.")
    return Response(content, media_type="image/jpeg")
