"""HTML from the Jinja templates beside this file. Names that users chose stay plain text."""

import base64
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import jinja2
from markupsafe import Markup
from tabulate import tabulate


def render(template: str, **values: Any) -> str:
    page = _environment().get_template(template).render(**values)
    return page.encode(errors="backslashreplace").decode()  # for a path that is not UTF-8


def html_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    return Markup(tabulate(list(rows), headings, "html", disable_numparse=True))  # it escapes cells


def _data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kcl.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["html_table"] = html_table
    environment.filters["data_url"] = _data_url
    environment.filters["last_parts"] = lambda path: "/".join(PurePath(path).parts[-2:])
    environment.tests["existing"] = lambda path: path is not None and os.path.isfile(path)  # noqa: PTH113
    return environment
