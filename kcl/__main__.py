"""`kcl COMMAND ...` does what `python -m kcl.COMMAND ...` does."""

import importlib
import sys

import kcl
from kcl.errors import did_you_mean

COMMANDS = {
    "train": "run a method on a benchmark",
    "sweep": "run it for several seeds, methods and settings",
    "report": "make tables and figures from runs",
    "update": "create a classifier, or teach it more",
    "evaluate": "show what a classifier holds, and how it scores",
    "info": "show its classes, its size and its versions",
    "examples": "list the images that it knows, or those most like others",
    "predict": "label images",
    "embed": "write the features of images",
    "review": "find wrong labels and correct them, in a browser",
    "serve": "label images over HTTP",
    "export": "write a classifier for serving",
    "doctor": "check this machine and its devices",
}


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("--help", "-h"):
        lines = [f"  {command:<10}{purpose}" for command, purpose in COMMANDS.items()]
        print("usage: kcl COMMAND [--help] [flags]", "", *lines, sep="\n")
    elif name == "--version":
        print(kcl.__version__)
    elif name in COMMANDS:
        return importlib.import_module(f"kcl.{name}").main(arguments)
    else:
        hint = did_you_mean(name, COMMANDS)
        print(f"error: Unknown command {name!r}.{hint} kcl --help lists them.", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
