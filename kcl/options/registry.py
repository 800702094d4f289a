"""Method names, with their options and where their code is."""

import keyword
import pkgutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kcl.errors import InputError, did_you_mean, first_line
from kcl.options import baselines, closed_form, exemplar_free, methods
from kcl.options.fields import Field, fields_of
from kcl.options.source_code import digest_of


@dataclass(frozen=True)
class Entry:
    name: str
    code: str | type  # as "module:Class", it is imported only when the method is built
    options: type[methods.MethodOptions]

    def method_class(self) -> Any:
        return pkgutil.resolve_name(self.code) if isinstance(self.code, str) else self.code

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Of a user's code. kcl's own is known by its version."""
        return {} if self.name in METHODS else {"method": digest_of(self.method_class())}

    def make_options(
        self, values: dict[str, Any], fallbacks: dict[str, Any] | None = None
    ) -> methods.MethodOptions:
        """`values`, over `fallbacks`, over the method's defaults for the protocol."""
        fields = fields_of(self.options)
        for name in sorted(values.keys() - fields.keys()):
            if owners := [e.name for e in METHODS.values() if name in fields_of(e.options)]:
                raise InputError(
                    f"--{name} does not apply to {self.name}. "
                    f"Remove it, or choose a method that has it: {', '.join(owners)}."
                )
            raise InputError(f"Unknown option {name}.{did_you_mean(name, fields)}")
        values = {"protocol": next(iter(self.options.defaults)), **(fallbacks or {}), **values}
        fields["protocol"].check(values["protocol"])
        return self.options(**self.options.defaults_for(values) | values)


def _entry(name: str, options: type[methods.MethodOptions]) -> Entry:
    """The method er_ace is the class ErAce of kcl/methods/replay/er_ace.py."""
    module = f"{name}_" if keyword.iskeyword(name) else name
    class_name = "".join(map(str.capitalize, name.split("_")))
    [path] = (Path(__file__).parents[1] / "methods").rglob(f"{module}.py")
    package = "" if path.parent.name == "methods" else f"{path.parent.name}."
    return Entry(name, f"kcl.methods.{package}{module}:{class_name}", options)


METHODS = {
    name: _entry(name, options)
    for module in (methods, exemplar_free, closed_form, baselines)
    for options in vars(module).values()
    if isinstance(options, type)
    for name in vars(options).get("method_names", ())
}


def _any_methods_fields() -> dict[str, Field]:
    """Each option once. Where methods offer different choices under one name, it has them all."""
    merged: dict[str, Field] = {}
    for entry in METHODS.values():
        for name, field in fields_of(entry.options).items():
            first = merged.setdefault(name, field)
            choices = tuple(dict.fromkeys([*first.rules.choices, *field.rules.choices]))
            merged[name] = replace(first, rules=replace(first.rules, choices=choices))
    return merged


METHOD_FIELDS = _any_methods_fields()


def find_method(method: str | type) -> Entry:
    """A registered method, or the caller's own as a class or as `package.module:Class`."""
    if not isinstance(method, str):
        name, code = (
            f"{getattr(method, '__module__', '')}:{getattr(method, '__name__', method)}",
            method,
        )
    elif method in METHODS:
        return METHODS[method]
    elif ":" in method:
        name, code = method, import_user_code(method)
    else:
        raise InputError(
            f"Unknown method {method!r}.{did_you_mean(method, METHODS)} "
            f"The methods are {', '.join(METHODS)}."
        )
    if not (isinstance(code, type) and hasattr(code, "options_class")):
        raise InputError(f"{name} is not a method. Derive a class from kcl.Method.")
    return Entry(name, method, code.options_class)


def import_user_code(code: str) -> Any:
    """What `package.module` or `package.module:name` stands for."""
    try:
        return pkgutil.resolve_name(code)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {code} ({first_line(error)}). Check the name and PYTHONPATH."
        ) from error
