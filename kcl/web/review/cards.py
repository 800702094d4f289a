"""A photo on the page, and lists of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Card:
    key: str  # the id that it has, or would get, as an example
    path: str | None
    file: int = 0  # the digest of the file that it came from
    label: str | None = None  # None unless it is in use as an example
    is_new: bool = False
    suggested: str | None = None
    remark: str = ""


class Listed(NamedTuple):
    """A list whose cards are made only for the page that shows them."""

    size: int
    card: Callable[[int], Card]

    @classmethod
    def of(cls, cards: Sequence[Card]) -> "Listed":
        return cls(len(cards), cards.__getitem__)

    def page(self, number: int, size: int) -> list[Card]:
        return [*map(self.card, range(self.size)[(number - 1) * size : number * size])]
