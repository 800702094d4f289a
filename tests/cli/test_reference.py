"""docs/flags.md is made from the options. Running this file as a script rewrites it."""

import contextlib
import importlib
import io
import os
from pathlib import Path
from unittest import mock

from kcl.__main__ import COMMANDS

PAGE = Path(__file__).parents[2] / "docs/flags.md"


def reference():
    parts = ["# Flags\n\nEach command's `--help`. `make docs` writes this page from the options.\n"]
    for name in COMMANDS:
        with (
            mock.patch.dict(os.environ, COLUMNS="100"),
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            importlib.import_module(f"kcl.{name}").main(["--help"])
        parts.append(f"## kcl.{name}\n\n```text\n{out.getvalue()}```\n")
    return "\n".join(parts)


def test_the_flag_reference_is_current():
    assert PAGE.read_text("utf-8") == reference(), "Run make docs."


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
