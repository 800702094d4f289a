"""docs/flags.md is made from the options. Running this file as a script rewrites it."""

import contextlib
import importlib
import io
import os
from pathlib import Path
from unittest import mock

from kcl.__main__ import COMMANDS
from kcl.cli.help import help_text
from kcl.options.fields import fields_of
from kcl.options.methods import MethodOptions
from kcl.options.registry import fields_of_any_method, methods_with

PAGE = Path(__file__).parents[2] / "docs/flags.md"


INTRODUCTION = """# Flags

```sh
kcl train --help
kcl train --method=napa_vq --help
```

The first command lists the flags that every run has. The second also lists those of one method,
with that method's defaults. This page holds the help of every command, and then the methods' own
flags. `make docs` writes it from the options.
"""


def method_sections():
    """The options that only some methods have, grouped by those methods."""
    sections = {}
    for name, field in fields_of_any_method().items():
        if name not in fields_of(MethodOptions):
            sections.setdefault(f"For {', '.join(methods_with(name))}", []).append(field)
    return sections


def reference():
    parts = [INTRODUCTION]
    with mock.patch.dict(os.environ, COLUMNS="100"):
        for name in COMMANDS:
            with contextlib.redirect_stdout(io.StringIO()) as out:
                importlib.import_module(f"kcl.{name}").main(["--help"])
            parts.append(f"## kcl.{name}\n\n```text\n{out.getvalue()}```\n")
        own = help_text("A default can differ by method and by protocol.", method_sections())
    parts.append(f"## The methods' own flags\n\n```text\n{own}\n```\n")
    return "\n".join(parts)


def test_the_flag_reference_is_current():
    assert PAGE.read_text("utf-8") == reference(), "Run make docs."


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
