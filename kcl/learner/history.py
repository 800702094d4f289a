"""The entries of a learner's history."""

from datetime import UTC, datetime
from typing import Any


def event(action: str, **details: Any) -> dict[str, Any]:
    return {"time": datetime.now(UTC).isoformat(timespec="seconds"), "action": action, **details}
