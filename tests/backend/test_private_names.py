import runpy

import pytest

from tests.helpers import ROOT

foreign_private_names = runpy.run_path(ROOT / ".ci/private_names.py")["foreign_private_names"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("model._flatten_layers()", ["_flatten_layers"]),
        ("self._clear_losses()", ["_clear_losses"]),
        ("getattr(model, '_functional', model)", ["_functional"]),
        ("async def _wait(): other._wait()", []),
        ("self._own = 1; other._own; batch._replace(); model.__class__", []),
    ],
)
def test_the_lint_finds_private_names_that_a_file_does_not_define(source, expected):
    assert [name for _, name in foreign_private_names(source)] == expected
