"""The methods' names, and where their code is. A method is imported when it is first needed."""

import functools
import pkgutil
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kcl.errors import InputError, did_you_mean, first_line
from kcl.options.fields import Field, fields_of
from kcl.options.methods import MethodOptions
from kcl.options.source_code import digest_of

# In the order of a report's rows.
_BUILT_IN = {
    "finetune": "kcl.methods.finetune:Finetune",
    "joint": "kcl.methods.joint:Joint",
    "er": "kcl.methods.replay.er:Er",
    "ccl_fp": "kcl.methods.replay.ccl_fp:CclFp",
    "ccl_fp_plus": "kcl.methods.replay.ccl_fp_plus:CclFpPlus",
    "pass": "kcl.methods.exemplar_free.pass_:Pass",
    "napa_vq": "kcl.methods.exemplar_free.napa_vq:NapaVq",
    "il2a": "kcl.methods.exemplar_free.il2a:Il2a",
    "ssre": "kcl.methods.exemplar_free.ssre:Ssre",
    "sdc": "kcl.methods.exemplar_free.sdc:Sdc",
    "fecam": "kcl.methods.closed_form.fecam:Fecam",
    "simplecil": "kcl.methods.closed_form.simplecil:Simplecil",
    "discriminant": "kcl.methods.closed_form.discriminant:Discriminant",
    "ridge": "kcl.methods.closed_form.ridge:Ridge",
    "ranpac": "kcl.methods.closed_form.ranpac:Ranpac",
    "anacp": "kcl.methods.closed_form.anacp:Anacp",
    "gem": "kcl.methods.replay.gem:Gem",
    "agem": "kcl.methods.replay.agem:Agem",
    "gss": "kcl.methods.replay.gss:Gss",
    "fdr": "kcl.methods.replay.fdr:Fdr",
    "hal": "kcl.methods.replay.hal:Hal",
    "scr": "kcl.methods.replay.scr:Scr",
    "derpp": "kcl.methods.replay.derpp:Derpp",
    "er_ace": "kcl.methods.replay.er_ace:ErAce",
    "mir": "kcl.methods.replay.mir:Mir",
    "si": "kcl.methods.exemplar_free.si:Si",
    "ewc": "kcl.methods.exemplar_free.ewc:Ewc",
    "lwf_mc": "kcl.methods.exemplar_free.lwf_mc:LwfMc",
    "lwf": "kcl.methods.exemplar_free.lwf:Lwf",
    "muc": "kcl.methods.exemplar_free.muc:Muc",
    "abd": "kcl.methods.exemplar_free.abd:Abd",
    "er_mkd": "kcl.methods.replay.er_mkd:ErMkd",
    "cls_er": "kcl.methods.replay.cls_er:ClsEr",
    "l2p": "kcl.methods.exemplar_free.l2p:L2p",
    "icarl": "kcl.methods.replay.icarl:Icarl",
    "eeil": "kcl.methods.replay.eeil:Eeil",
    "bic": "kcl.methods.replay.bic:Bic",
    "ucir": "kcl.methods.replay.ucir:Ucir",
}
_DECLARATION = re.compile(r"^    (\w+): .* = (?:kcl\.option|option|redeclared)\(", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    name: str
    code: str | type  # the class, or "module:Class"

    def method_class(self) -> Any:
        return pkgutil.resolve_name(self.code) if isinstance(self.code, str) else self.code

    @functools.cached_property
    def options(self) -> type[MethodOptions]:
        return self.method_class().options_class

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """Of a user's code. kcl's own is known by its version."""
        return {} if self.name in METHODS else {"method": digest_of(self.method_class())}


METHODS = {name: Entry(name, code) for name, code in _BUILT_IN.items()}


def methods_with(option: str) -> list[str]:
    return [name for name, entry in METHODS.items() if option in fields_of(entry.options)]


def fields_of_any_method() -> dict[str, Field]:
    """Each option once. Where methods offer different choices under one name, it has them all."""
    merged: dict[str, Field] = {}
    for entry in METHODS.values():
        for name, field in fields_of(entry.options).items():
            first = merged.setdefault(name, field)
            choices = tuple(dict.fromkeys([*first.rules.choices, *field.rules.choices]))
            merged[name] = replace(first, rules=replace(first.rules, choices=choices))
    return merged


@functools.cache
def option_names_of_any_method() -> frozenset[str]:
    """Read from the source, so that a mistyped flag is refused without importing Keras."""
    package = Path(__file__).parents[1]
    files = [package / "options/methods.py", *(package / "methods").rglob("*.py")]
    return frozenset(_DECLARATION.findall("".join(file.read_text("utf-8") for file in files)))


def find_method(method: str | type) -> Entry:
    """A registered method, or the caller's own as a class or as `package.module:Class`."""
    if not isinstance(method, str):
        name = f"{getattr(method, '__module__', '')}:{getattr(method, '__name__', method)}"
        code = method
    elif method in METHODS:
        return METHODS[method]
    elif ":" in method:
        name = method
        code = import_user_code(method)
    else:
        raise InputError(
            f"Unknown method {method!r}.{did_you_mean(method, METHODS)} "
            f"The methods are {', '.join(METHODS)}."
        )
    if not (isinstance(code, type) and hasattr(code, "options_class")):
        raise InputError(f"{name} is not a method. Derive a class from kcl.Method.")
    return Entry(name, method)


def import_user_code(code: str) -> Any:
    """What `package.module` or `package.module:name` stands for."""
    try:
        return pkgutil.resolve_name(code)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {code} ({first_line(error)}). Check the name and PYTHONPATH."
        ) from error
