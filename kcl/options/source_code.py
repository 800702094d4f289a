"""A digest of the code behind a user's method."""

import ast
import dis
import functools
import hashlib
import inspect
import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

DIGEST_VERSION = 2


def digest_of(method: type) -> str:
    """Comments and layout do not count, nor does the rest of a script or a notebook."""
    return hashlib.sha256("\n".join(_texts(method, set())).encode()).hexdigest()


def _texts(part: Any, seen: set[int]) -> Iterator[str]:
    """What a class, function or constant consists of, and all of the user's that it refers to."""
    if isinstance(part, int | float | str | bytes | None):
        yield repr(part)
    elif isinstance(part, tuple | list | frozenset | dict):
        items = sorted(part, key=repr) if isinstance(part, frozenset) else part
        for item in part.items() if isinstance(part, dict) else items:
            yield from _texts(item, seen)
    elif isinstance(part, CodeType):
        for instruction in dis.get_instructions(part):
            if instruction.opname != "NOP":  # it only marks a line
                yield from _texts((instruction.opname, instruction.argval), seen)
    elif isinstance(part, property | staticmethod | classmethod | functools.cached_property):
        yield from _texts([getattr(part, n, None) for n in ("fget", "__func__", "func")], seen)
    elif isinstance(part, type | FunctionType | ModuleType) and id(part) not in seen:
        seen.add(id(part))
        yield from _texts(_contents(part), seen)


def _contents(part: type | FunctionType | ModuleType) -> Any:
    module = inspect.getmodule(part)
    if module and module.__name__ != "__main__":
        # An installed method counts, but not the libraries that it uses.
        counts = hasattr(part, "options_class") or not _is_installed(module)
        return _sources(part if isinstance(part, type) else module) if counts else None
    if isinstance(part, FunctionType):
        used = [part.__globals__.get(name) for name in _global_names(part.__code__)]
        cells = [cell.cell_contents for cell in part.__closure__ or ()]
        return part.__code__, part.__defaults__, used, cells
    return (part.__bases__, _own_members(part)) if isinstance(part, type) else None


def _own_members(cls: type) -> dict[str, Any]:
    """Without what Python generates for a dataclass, which also covers the inherited fields."""
    return {name: value for name, value in vars(cls).items() if not _is_generated(name, value)}


def _is_generated(name: str, value: Any) -> bool:
    if name in ("__firstlineno__", "__dataclass_fields__", "__match_args__", "__doc__"):
        return True
    code = getattr(inspect.unwrap(value), "__code__", None) if name.startswith("__") else None
    return code is not None and "__create_fn__" in code.co_qualname


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)


@functools.cache  # a class keeps the code that it was made from, whatever becomes of its file
def _sources(part: type | ModuleType) -> list[str]:
    """Of the modules that define it, and of the user's modules that those import from."""
    waiting = [inspect.getmodule(each) for each in getattr(part, "__mro__", [part])]
    sources: dict[ModuleType, str] = {}
    while waiting:
        module = waiting.pop()
        path = _file_of(module) if module else None
        if module and path and module not in sources:
            sources[module] = ast.unparse(ast.parse(path.read_bytes()))
            imported = [inspect.getmodule(value) for value in vars(module).values()]
            waiting += [each for each in imported if each and not _is_installed(each)]
    return sorted(sources.values())


def _file_of(module: ModuleType) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    ours = module.__name__.partition(".")[0] in ("kcl", "keras", "tensorflow")
    return path if path.suffix == ".py" and path.is_file() and not ours else None


def _is_installed(module: ModuleType) -> bool:
    libraries = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(map((_file_of(module) or Path()).is_relative_to, libraries))
