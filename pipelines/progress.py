"""Long passes over images tell how far they are, if a command listens."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Listener = Callable[..., None]  # takes what `tell` takes

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tell(title: str, *, done: int, total: int) -> None:
    listener = _listener.get()
    if listener is not None:
        listener(title, done=done, total=total)
