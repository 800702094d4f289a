"""`--help`, made from the options."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kcl.backend.startup import import_tensorflow_quietly
from kcl.options import flags
from kcl.options.defaults import defaults_of
from kcl.options.experiment import COMMON_FIELDS
from kcl.options.fields import Field, as_text, fields_of
from kcl.options.methods import MethodOptions
from kcl.options.registry import METHODS, find_method

Sections = Mapping[str, Iterable[Field]]

METHODS_NOTE = f"--method=NAME --help adds a method's own flags. Methods: {', '.join(METHODS)}."
_INDENT = " " * 32


def training_sections(words: Sequence[str], protocol: str | None = None) -> Sections:
    """The options that all methods have and, if the words name a method, its own too.

    The defaults are those of the protocol that the words name, or else of the given one.
    """
    common = fields_of(MethodOptions)
    wanted = {"method": COMMON_FIELDS["method"], "protocol": common["protocol"]}
    chosen = flags.peek(list(flags.expand(words)), wanted)
    if protocol:
        chosen.setdefault("protocol", protocol)
    method = chosen.pop("method", None)
    options = MethodOptions
    if method:
        import_tensorflow_quietly()
        options = find_method(method).options
    defaults = defaults_of(options, chosen)
    fields = [replace(field, default=defaults[name]) for name, field in fields_of(options).items()]
    title = f"Training, with the defaults of --protocol={defaults['protocol']}"
    sections = {title: [field for field in fields if field.name in common]}
    own = [field for field in fields if field.name not in common]
    if own:
        sections[f"For {method}"] = own
    return sections


def help_text(introduction: str, sections: Sections, ending: str = "") -> str:
    width = min(max(shutil.get_terminal_size().columns, 70), 110)
    lines = [introduction.strip()]
    for title, fields in sections.items():
        lines.append("\n" + textwrap.fill(f"{title}:", width))
        for field in fields:
            lines += _described(field, width)
    if ending:
        lines.append("\n" + textwrap.fill(ending, width))
    return "\n".join(lines)


def _described(field: Field, width: int) -> list[str]:
    default = as_text(field.default)
    flag = f"  --{field.name}={default}" if default else f"  --{field.name}"
    text = field.rules.help
    if field.rules.choices:
        text += f" One of {', '.join(field.rules.choices)}."
    lines = textwrap.wrap(text, width, initial_indent=_INDENT, subsequent_indent=_INDENT)
    if not lines or len(flag) > len(_INDENT) - 2:
        return [flag, *lines]
    return [flag + lines[0][len(flag) :], *lines[1:]]
