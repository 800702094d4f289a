"""A learner's history, with an entry for each change."""

from datetime import UTC, datetime
from typing import Any

History = list[dict[str, Any]]

_BRINGING_IMAGES = ("train", "adopt", "learn", "sync", "merge")


def count_updates(history: History) -> int:
    """Counts the changes that have brought images."""
    return sum(entry["action"] in _BRINGING_IMAGES for entry in history)


def extended(history: History, action: str, **details: Any) -> History:
    if action in _BRINGING_IMAGES:
        details["update"] = count_updates(history) + 1
    time = datetime.now(UTC).isoformat(timespec="seconds")
    return [*history, {"time": time, "action": action, **details}]
