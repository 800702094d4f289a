"""A digest of the code behind a user's method."""

import ast
import functools
import hashlib
import inspect
import site
import sysconfig
from pathlib import Path
from types import ModuleType


@functools.cache  # a class keeps the code that it was made from, whatever becomes of its file
def digest_of(method: type) -> str:
    """Of the modules that define it, and the user's modules that those import from.

    Comments and layout do not count.
    """
    waiting = [inspect.getmodule(base) for base in method.__mro__]
    sources: dict[ModuleType, str] = {}
    while waiting:
        module = waiting.pop()
        if module and module not in sources and (path := _file_of(module)):
            sources[module] = ast.unparse(ast.parse(path.read_bytes()))
            imported = [inspect.getmodule(value) for value in vars(module).values()]
            waiting += [each for each in imported if each and not _is_installed(each)]
    return hashlib.sha256("\n".join(sorted(sources.values())).encode()).hexdigest()


def _file_of(module: ModuleType) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    ours = module.__name__.partition(".")[0] in ("kcl", "keras", "tensorflow")
    return path if path.suffix == ".py" and path.is_file() and not ours else None


def _is_installed(module: ModuleType) -> bool:
    libraries = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(map((_file_of(module) or Path()).is_relative_to, libraries))
