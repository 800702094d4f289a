"""From a command line, with its flagfiles, to option values."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from absl import flags

from kcl.errors import InputError, did_you_mean
from kcl.options.fields import Field, fields_of
from kcl.options.flagfiles import find_preset, read_flagfile
from kcl.options.registry import METHOD_FIELDS, Entry, find_method


@dataclass(frozen=True)
class Passage:
    """Consecutive arguments from one place: a flagfile or, if that is None, the caller."""

    flagfile: Path | None
    arguments: list[str]
    keywords: Mapping[str, Any] = field(default_factory=dict)  # of a call from Python


def expand(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> Iterator[Passage]:
    """Put each `--flagfile` and `--preset` file's flags in its place."""
    here = within[-1] if within else None
    passage: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile", "--preset", "-preset"):
            passage.append(argument)
            continue
        value = value if equals else next(remaining, "")
        if not value:
            raise InputError(f"{flag} needs a value.")
        path = find_preset(value) if flag.endswith("preset") else Path(value).expanduser()
        if path.resolve() in [outer.resolve() for outer in within]:
            raise InputError(f"The flagfile {path} includes itself. Remove that line.")
        yield Passage(here, passage)
        yield from expand(read_flagfile(path), (*within, path))
        passage = []
    yield Passage(here, passage)


class _FlagValues(flags.FlagValues):
    def read_flags_from_files(self, argv: Sequence[str], force_gnu: bool = True) -> list[str]:
        """`expand` is the one reader of flagfiles. absl's own has other rules."""
        return list(argv)


def parse(
    passage: Passage, fields: Mapping[str, Field], known_only: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The values that a passage sets, and its arguments that are no flags."""
    for name in () if known_only else sorted(passage.keywords.keys() - fields.keys()):
        hint = did_you_mean(name, [*fields, "flagfile", "preset", "callbacks", "verbose"])
        raise InputError(f"Unknown option {name}.{hint}")
    keywords = {n: fields[n].check(value) for n, value in passage.keywords.items() if n in fields}
    if not passage.arguments:
        return keywords, []
    arguments = tuple(passage.arguments)
    kinds = tuple((name, fields[name].kind is bool) for name in _names(arguments) if name in fields)
    where = f" (in {passage.flagfile})" if passage.flagfile else ""
    try:
        texts, rest = _split(arguments, kinds, known_only)
        return {name: fields[name].parse(text) for name, text in texts} | keywords, list(rest)
    except flags.UnrecognizedFlagError as error:
        hint = did_you_mean(error.flagname, [*fields, "flagfile"], "--")
        raise InputError(
            f"Unknown flag --{error.flagname}{where}.{hint} --help lists the flags."
        ) from error
    except (flags.Error, InputError) as error:
        raise InputError(f"{str(error).rstrip('.')}{where}.") from error


@functools.lru_cache(256)  # a sweep's runs share most of their passages
def _names(arguments: tuple[str, ...]) -> list[str]:
    """Of all flags that the arguments may set."""
    words = {argument.lstrip("-").partition("=")[0] for argument in arguments}
    return sorted(words | {word.removeprefix("no") for word in words})


@functools.lru_cache(256)
def _split(
    arguments: tuple[str, ...], kinds: tuple[tuple[str, bool], ...], known_only: bool
) -> tuple[list[tuple[str, str]], list[str]]:
    """Values stay text, so that a bad one gets the same message here as in Python."""
    defined = _FlagValues()
    for name, boolean in kinds:
        defined[name] = flags.Flag(flags.ArgumentParser(), None, name, None, "", boolean=boolean)
    rest = defined(["kcl", *arguments], known_only=known_only)[1:]
    return [(name, defined[name].value) for name, _ in kinds if defined[name].present], rest


def only_flags(values: dict[str, Any], rest: list[str]) -> dict[str, Any]:
    """The values of a parse, where no other arguments are expected."""
    if rest:
        raise InputError(f"Unexpected argument {rest[0]!r}. Write flags as --name=value.")
    return values


def parse_all(
    arguments: Sequence[str], fields: Mapping[str, Field]
) -> tuple[dict[str, Any], list[str]]:
    """`parse`, for a whole command line."""
    parsed = [parse(passage, fields) for passage in expand(arguments)]
    values = {name: value for given, _ in parsed for name, value in given.items()}
    return values, [argument for _, rest in parsed for argument in rest]


def take(
    passages: Sequence[Passage], fields: Mapping[str, Field]
) -> tuple[dict[str, Any], list[Passage]]:
    """The values of some flags, and the passages without them."""
    parsed = [parse(passage, fields, known_only=True) for passage in passages]
    rest = [Passage(p.flagfile, left) for p, (_, left) in zip(passages, parsed, strict=True)]
    return {name: value for values, _ in parsed for name, value in values.items()}, rest


def peek(passages: Sequence[Passage], fields: Mapping[str, Field]) -> dict[str, Any]:
    """The values of some flags, before it is known which others exist."""
    parsed = (parse(p, fields, known_only=True)[0] for p in passages if p.arguments or p.keywords)
    return {name: value for values in parsed for name, value in values.items()}


def parse_with_method(
    passages: Sequence[Passage],
    fields: Mapping[str, Field],
    find: Callable[[str], Entry] = find_method,
) -> tuple[dict[str, Any], list[str]]:
    """Values for `fields` and for the method's options, and notes on those that were dropped.

    A flagfile that names another method than the final one keeps its benchmark and budget. It
    loses its optimizer settings, and the options that the final method lacks.
    """
    method_field = {"method": fields["method"]}
    named = {p.flagfile: m for p in passages if (m := peek([p], method_field).get("method"))}
    method = peek(passages, method_field).get("method")
    options = {name: fields_of(find(name).options) for name in named.values()}
    of_method = options.get(method, {})
    known = METHOD_FIELDS | {n: f for group in options.values() for n, f in group.items()}
    values: dict[str, Any] = {}
    dropped: dict[str, None] = {}
    for passage in passages:
        superseded = passage.flagfile is not None and named.get(passage.flagfile, method) != method
        written_for = options[named[passage.flagfile]] if superseded else of_method
        for name, value in only_flags(*parse(passage, known | written_for | dict(fields))).items():
            if (
                superseded
                and name not in fields
                and (name not in of_method or of_method[name].rules.tuned)
            ):
                dropped[name] = None
            else:
                values[name] = value
    unused = ", ".join(f"--{name}" for name in dropped if name not in values)
    note = f"{method} takes its own defaults, so the flagfile's {unused} went unused."
    return values, [note] if unused else []
