"""Fails if a source file outside kcl/backend uses a private attribute that it does not define.

Those of Keras and TensorFlow can change in any release. ruff checks the imports.
"""

import ast
import sys
from pathlib import Path

_OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields"}


def foreign_private_names(source: str) -> list[tuple[int, str]]:
    """Each with its line."""
    defined = set(_OF_NAMED_TUPLES)
    used = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.Name(id=name, ctx=ast.Store())
            ):
                defined.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(attr=name):
                used.append((node.lineno, name))
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[_, ast.Constant(value=str(name)), *_],
            ):
                used.append((node.lineno, name))
    return [(line, name) for line, name in used if _is_private(name) and name not in defined]


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def main() -> int:
    files = [*Path("kcl").rglob("*.py"), *Path("pipelines").rglob("*.py")]
    findings = [
        f"{file}:{line}: {name} is private. Reach it through kcl/backend."
        for file in files
        if not file.is_relative_to("kcl/backend")
        for line, name in foreign_private_names(file.read_text("utf-8"))
    ]
    print(*findings or ["No private names outside kcl/backend."], sep="\n")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
