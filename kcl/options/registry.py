"""Method names, with their options and where their code is."""

import pkgutil
from dataclasses import dataclass, replace
from typing import Any

from kcl.options import baselines, methods
from kcl.options.fields import Field, fields_of
from kcl.pipelines.errors import InputError, did_you_mean, first_line


@dataclass(frozen=True)
class Entry:
    name: str
    code: str  # "module:Class", imported only when the method is built
    options: type[methods.MethodOptions]

    def method_class(self) -> Any:
        return pkgutil.resolve_name(self.code)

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
        defaults = self.options.defaults.get(fields["protocol"].check(values["protocol"]), {})
        return self.options(**defaults | values)


METHODS = {
    name: Entry(name, f"kcl.methods.{code}", options)
    for name, code, options in [
        ("finetune", "finetune:Finetune", methods.MethodOptions),
        ("joint", "joint:Joint", methods.MethodOptions),
        ("er", "er:Er", methods.ErOptions),
        ("ccl_fp", "ccl_fp:CclFp", methods.CclFpOptions),
        ("ccl_fp_plus", "ccl_fp:CclFpPlus", methods.CclFpPlusOptions),
        ("napa_vq", "napa_vq:NapaVq", methods.NapaVqOptions),
        ("pass", "pass_:Pass", methods.ExemplarFreeOptions),
        ("fecam", "fecam:Fecam", methods.FecamOptions),
        ("gem", "gem:Gem", baselines.GemOptions),
        ("agem", "agem:Agem", baselines.AgemOptions),
        ("gss", "gss:Gss", baselines.GssOptions),
        ("fdr", "fdr:Fdr", baselines.FdrOptions),
        ("hal", "hal:Hal", baselines.HalOptions),
        ("scr", "scr:Scr", baselines.ScrOptions),
        ("derpp", "derpp:Derpp", baselines.DerppOptions),
        ("er_ace", "er_ace:ErAce", baselines.ErAceOptions),
        ("er_mkd", "er_mkd:ErMkd", baselines.ErMkdOptions),
        ("ewc", "ewc:Ewc", baselines.EwcOptions),
        ("lwf", "lwf:Lwf", baselines.LwfOptions),
        ("lwf_mc", "lwf_mc:LwfMc", baselines.LwfMcOptions),
        ("icarl", "icarl:Icarl", baselines.IcarlOptions),
        ("ucir", "ucir:Ucir", baselines.UcirOptions),
    ]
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


def find_method(name: str) -> Entry:
    """A registered method, or the caller's own as `package.module:Class`."""
    if name in METHODS:
        return METHODS[name]
    if ":" not in name:
        raise InputError(
            f"Unknown method {name!r}.{did_you_mean(name, METHODS)} "
            f"The methods are {', '.join(METHODS)}."
        )
    options = getattr(import_user_code(name), "options_class", None)
    if options is None:
        raise InputError(f"{name} is not a method. Derive it from kcl.Method.")
    return Entry(name, name, options)


def import_user_code(code: str) -> Any:
    """What `package.module` or `package.module:name` stands for."""
    try:
        return pkgutil.resolve_name(code)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {code} ({first_line(error)}). Check the name and PYTHONPATH."
        ) from error
