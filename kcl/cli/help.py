"""`--help`, made from the options."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from kcl.options.fields import Field, as_text, fields_of
from kcl.options.methods import MethodOptions
from kcl.options.registry import METHOD_FIELDS, METHODS

Sections = Mapping[str, Iterable[Field]]

_INDENT = " " * 32


def method_sections() -> Sections:
    """Method options, grouped by the methods that have them."""
    by_method = {name: fields_of(entry.options) for name, entry in METHODS.items()}
    common = fields_of(MethodOptions)
    sections = {"Training (online defaults; they differ by method and protocol)": common}
    for fields in by_method.values():
        for name in (name for name in fields if name not in common):
            owners = [method for method, its_fields in by_method.items() if name in its_fields]
            sections.setdefault(f"For {', '.join(owners)}", {})[name] = METHOD_FIELDS[name]
    return {title: fields.values() for title, fields in sections.items()}


def describe(field: Field) -> str:
    choices = f" One of {', '.join(field.rules.choices)}." if field.rules.choices else ""
    return field.rules.help + choices


def help_text(introduction: str, sections: Sections, ending: str = "") -> str:
    width = min(max(shutil.get_terminal_size().columns, 70), 110)

    def lines() -> Iterator[str]:
        yield introduction.strip()
        for title, fields in sections.items():
            yield "\n" + textwrap.fill(f"{title}:", width)
            for field in fields:
                default = as_text(field.default)
                flag = f"  --{field.name}{'=' if default else ''}{default}"
                if len(flag) > len(_INDENT) - 2:
                    yield flag
                    flag = ""
                first = flag.ljust(len(_INDENT))
                yield textwrap.fill(
                    describe(field), width, initial_indent=first, subsequent_indent=_INDENT
                )
        if ending:
            yield "\n" + textwrap.fill(ending, width)

    return "\n".join(lines())
