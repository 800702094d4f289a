"""What has changed in a version, in words."""

from typing import Any

from kcl.display.terminal import percent
from kcl.errors import first_few
from kcl.store.versions import Version


def changes_in(version: Version) -> list[str]:
    history = version.stated("history")
    if history is None:
        return ["damaged"]
    if version.description.restores:
        return [f"roll back: version {version.description.restores} again"]
    earlier = version.description.earlier_events
    new = history[-1:] if earlier is None else history[earlier:]
    return [f"{entry['action']}: {details(entry)}" for entry in new] or ["no change"]


def details(entry: dict[str, Any]) -> str:
    if "name" in entry:
        return entry["name"] + (f" to {entry['to']}" if "to" in entry else "")
    if entry["action"] == "set_thresholds":
        return f"false alarms {entry['false_alarms']:g}; precision {entry['precision'] or 'none'}"
    parts = [f"update {entry['update']}"] if "update" in entry else []
    if entry["action"] == "refit":
        parts.append(f"{entry['method']} on {entry['backbone']}")
    if entry["images"] is not None:
        parts.append(f"{entry['images']} images" + (f" to {entry['to']}" if "to" in entry else ""))
    parts += [f"{entry[kind]} {kind}" for kind in ("relabelled", "removed") if entry.get(kind)]
    parts += [
        f"{kind}: {first_few(entry[f'{kind}_classes'])}"
        for kind in ("new", "known", "emptied")
        if entry.get(f"{kind}_classes")
    ]
    parts += [
        f"{name.replace('_', ' ')} {percent(score)}"
        for name, score in entry.get("scores", {}).items()
        if score is not None
    ]
    parts += entry.get("options", [])
    if "agreement" in entry:
        parts.append(f"agrees with the original on {entry['agreement']:.1f}%")
    return "; ".join(parts)
