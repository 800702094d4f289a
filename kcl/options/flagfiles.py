"""Flagfiles: one flag a line, with comments after `#`."""

import functools
import json
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import webencodings

from kcl.errors import InputError, did_you_mean
from kcl.options.fields import as_text

_SHARED = "benchmarks"
_FOR_A_CPU = {
    "splitcifar10_ccl": "splitcifar10_ccl_slim",
    "splitcifar100_ccl": "splitcifar100_best_slim",
    "cifar100_t5_napa": "cifar100_t10_napa_cpu",
    "cifar100_t10_napa": "cifar100_t10_napa_cpu",
    "cifar100_t20_napa": "cifar100_t10_napa_cpu",
}
_MAX_BYTES = 2**20
_LINE = re.compile(
    r"""--?(?P<name>\w[\w-]*)
        (?:(?:\s*(?P<equals>=)|(?=\s))
           \s*?(?:\$(?P<escaped>"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*")
                 |"(?P<double>.*)"|'(?P<single>.*)'|(?P<bare>(?:[^\s\#].*?)?)))?
        (?:\s+\#.*)?""",
    re.VERBOSE,
)


def presets() -> dict[str, Path]:
    """The flagfiles that ship with kcl and describe a whole run, by name."""
    return {path.stem: path for path in sorted(_folder().glob("*.cfg"))}


def find_preset(name: str) -> Path:
    """One of `presets`, or the flags that those of a benchmark share, as benchmarks/NAME."""
    shared = {f"{_SHARED}/{path.stem}": path for path in (_folder() / _SHARED).glob("*.cfg")}
    known = presets() | shared
    name = name.removesuffix(".cfg")
    if name not in known:
        raise InputError(f"Unknown preset {name!r}.{did_you_mean(name, known)} --help lists them.")
    return known[name]


def for_a_cpu(flagfiles: Sequence[Path]) -> str | None:
    """The preset that reduces the last of these to a CPU's size, if there is one."""
    return _FOR_A_CPU.get(flagfiles[-1].stem) if flagfiles else None


def is_preset(path: Path) -> bool:
    return path.resolve().is_relative_to(_folder().resolve())


def is_shared(path: Path) -> bool:
    return path.parent == _folder() / _SHARED


@functools.cache
def _folder() -> Path:
    return Path(str(resources.files("kcl.flags") / "quickstart.cfg")).parent


def read_flagfile(path: Path) -> list[str]:
    """The file's flags as command-line arguments."""
    if not path.is_file():
        hint = did_you_mean(path.stem, presets(), "--preset=")
        raise InputError(f"The flagfile {path} does not exist.{hint}")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for a flagfile. Check the path.")
    text, _ = webencodings.decode(path.read_bytes(), "utf-8")  # follows a byte-order mark
    arguments = []
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if not line or line.startswith(("#", "//")):
            continue
        match = _LINE.fullmatch(line)
        if match is None:
            raise InputError(f"{path}, line {number}: expected --name=value, found {line[:60]!r}.")
        value = match["double"] or match["single"] or match["bare"] or ""
        if match["escaped"]:
            value = json.loads(match["escaped"], strict=False)
        if re.search(r"\s--\w", match["bare"] or ""):
            raise InputError(f"{path}, line {number} has several flags. Write one flag a line.")
        if "\N{REPLACEMENT CHARACTER}" in value:
            raise InputError(f"{path}, line {number} is not UTF-8. Save the file as UTF-8.")
        arguments.append(f"--{match['name']}" + (f"={value}" if value or match["equals"] else ""))
    return arguments


def flagfile_text(values: dict[str, Any]) -> str:
    def line(name: str, text: str) -> str:
        if not text.isprintable():  # a line break, for one, is spelled as in JSON
            return f"--{name}=${json.dumps(text)}\n"
        return f'--{name}="{text}"\n' if re.search(r"""[\s#"']""", text) else f"--{name}={text}\n"

    return "".join(line(name, as_text(value)) for name, value in values.items())
