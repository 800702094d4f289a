"""The most data that kcl takes at once."""

from kcl.errors import InputError

LIMITS = {"classes": 100_000, "tasks": 10_000, "images": 20_000_000}


def check_limit(what: str, count: int) -> None:
    if count > LIMITS[what]:
        raise InputError(
            f"There are over {LIMITS[what]:,} {what}, which is the most that kcl takes."
        )
