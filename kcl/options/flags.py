"""From a command line, with its flagfiles, to option values."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from absl import flags

from kcl.errors import InputError, did_you_mean
from kcl.options.fields import Field, fields_of
from kcl.options.flagfiles import find_preset, is_shared, read_flagfile
from kcl.options.registry import (
    Entry,
    fields_of_any_method,
    find_method,
    option_names_of_any_method,
)

Fields = Mapping[str, Field]
Values = dict[str, Any]


@dataclass(frozen=True)
class Arguments:
    """Consecutive arguments from one place: a flagfile or, if that is None, the caller."""

    flagfile: Path | None
    words: list[str]
    keywords: Mapping[str, Any] = field(default_factory=dict)  # of a call from Python
    is_shared: bool = False  # they are a benchmark's, which that flagfile has included

    @property
    def origin(self) -> str:
        """For the end of a message."""
        return f" (in {self.flagfile})" if self.flagfile else ""


def expand(
    words: Sequence[str], within: tuple[Path, ...] = (), shared: bool = False
) -> Iterator[Arguments]:
    """Puts each `--flagfile` and `--preset` file's flags in its place."""
    here = within[-1] if within else None
    collected: list[str] = []
    remaining = iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        if flag not in ("--flagfile", "-flagfile", "--preset", "-preset"):
            collected.append(word)
            continue
        value = value if equals else next(remaining, "")
        if not value:
            raise InputError(f"{flag} needs a value.")
        path = find_preset(value) if flag.endswith("preset") else Path(value).expanduser()
        if path.resolve() in [outer.resolve() for outer in within]:
            raise InputError(f"The flagfile {path} includes itself. Remove that line.")
        yield Arguments(here, collected, is_shared=shared)
        collected = []
        # A benchmark's shared flags count as those of the flagfile that includes them.
        inner = within if here and is_shared(path) else (*within, path)
        yield from expand(read_flagfile(path), inner, shared=is_shared(path))
    yield Arguments(here, collected, is_shared=shared)


def flagfiles_in(words: Sequence[str]) -> list[Path]:
    """Those that the words name, each after any that it includes."""
    return [arguments.flagfile for arguments in expand(words) if arguments.flagfile]


def parse(
    arguments: Arguments, fields: Fields, known_only: bool = False
) -> tuple[Values, list[str]]:
    """The values that the arguments set, and the words that are no flags."""
    unknown = sorted(arguments.keywords.keys() - fields.keys())
    if unknown and not known_only:
        hint = did_you_mean(unknown[0], [*fields, "flagfile", "preset", "callbacks", "verbose"])
        raise InputError(f"Unknown option {unknown[0]}.{hint}")
    keywords = {
        name: fields[name].check(value)
        for name, value in arguments.keywords.items()
        if name in fields
    }
    words = tuple(arguments.words)
    kinds = tuple((name, fields[name].kind is bool) for name in _names(words) if name in fields)
    _refuse_missing_value(arguments, fields)
    values: Values = {}
    try:
        texts, rest = _split(words, kinds, known_only)
        for name, text in texts:
            _set(values, fields[name], fields[name].parse(text))
    except flags.UnrecognizedFlagError as error:
        raise _unknown_flag(error.flagname, arguments, fields) from error
    except (flags.Error, InputError) as error:
        raise InputError(f"{str(error).rstrip('.')}{arguments.origin}.") from error
    return values | keywords, list(rest)


def _refuse_missing_value(arguments: Arguments, fields: Fields) -> None:
    last = arguments.words[-1] if arguments.words else ""
    wanted = fields.get(last[2:]) if last.startswith("--") else None
    if wanted and wanted.kind is not bool:
        raise InputError(f"{last} needs a value{arguments.origin}. {wanted.rules.help}")


def _set(values: Values, field: Field, value: Any) -> None:
    values[field.name] = values.get(field.name, ()) + value if field.rules.repeats else value


def _unknown_flag(name: str, arguments: Arguments, known: Iterable[str]) -> InputError:
    hint = did_you_mean(name, [*known, "flagfile"], "--")
    return InputError(f"Unknown flag --{name}{arguments.origin}.{hint} --help lists the flags.")


@functools.lru_cache(256)  # a sweep's runs share most of their arguments
def _names(words: tuple[str, ...]) -> list[str]:
    """Of all flags that the words may set."""
    names = {word.lstrip("-").partition("=")[0] for word in words}
    return sorted(names | {name.removeprefix("no") for name in names})


class _FlagValues(flags.FlagValues):
    def read_flags_from_files(self, argv: Sequence[str], force_gnu: bool = True) -> list[str]:
        """`expand` is the one reader of flagfiles. absl's own has other rules."""
        return list(argv)


@functools.lru_cache(256)
def _split(
    words: tuple[str, ...], kinds: tuple[tuple[str, bool], ...], known_only: bool
) -> tuple[list[tuple[str, str]], list[str]]:
    """Each use of a flag with its value as text, and the other words."""
    defined = _FlagValues()
    for name, boolean in kinds:
        defined[name] = flags.MultiFlag(
            flags.ArgumentParser(), None, name, None, "", boolean=boolean
        )
    rest = defined(["kcl", *words], known_only=known_only)[1:]
    return [(name, text) for name, _ in kinds for text in defined[name].value or ()], rest


def only_flags(values: Values, rest: list[str]) -> Values:
    """The values of a parse, where no other arguments are expected."""
    if rest:
        raise InputError(f"Unexpected argument {rest[0]!r}. Write flags as --name=value.")
    return values


def parse_all(words: Sequence[str], fields: Fields) -> tuple[Values, list[str]]:
    """`parse`, for a whole command line."""
    values: Values = {}
    others = []
    for arguments in expand(words):
        given, rest = parse(arguments, fields)
        values |= given
        others += rest
    return values, others


def take(command_line: Sequence[Arguments], fields: Fields) -> tuple[Values, list[Arguments]]:
    """The values of some flags, and the command line without them."""
    values: Values = {}
    remaining = []
    for arguments in command_line:
        given, rest = parse(arguments, fields, known_only=True)
        for name, value in given.items():
            _set(values, fields[name], value)
        remaining.append(Arguments(arguments.flagfile, rest, is_shared=arguments.is_shared))
    return values, remaining


def peek(command_line: Sequence[Arguments], fields: Fields) -> Values:
    """The values of some flags, before it is known which others exist."""
    return take(command_line, fields)[0]


def refuse_mistyped(command_line: Sequence[Arguments], fields: Fields) -> None:
    """Checks all that can be checked without importing a method, which takes seconds."""
    _, remaining = take(command_line, fields)
    methods = _methods_by_flagfile(command_line, fields).values()
    if any(":" in method for method in methods):  # a user's method may have any flag
        return
    for method in methods:
        find_method(method)
    known = option_names_of_any_method()
    for arguments in remaining:
        unknown = _flags_outside(known, arguments)
        if unknown:
            raise _unknown_flag(unknown[0], arguments, [*fields, *sorted(known)])


def _flags_outside(known: Collection[str], arguments: Arguments) -> list[str]:
    matches = [re.match(r"--?([a-zA-Z][^=]*)", word) for word in arguments.words]
    names = [match[1] for match in matches if match]
    return [name for name in names if name not in known and name.removeprefix("no") not in known]


def _methods_by_flagfile(
    command_line: Sequence[Arguments], fields: Fields
) -> dict[Path | None, str]:
    methods = {}
    for arguments in command_line:
        method = peek([arguments], {"method": fields["method"]}).get("method")
        if method:
            methods[arguments.flagfile] = method
    return methods


def parse_with_method(
    command_line: Sequence[Arguments], fields: Fields, find: Callable[[str], Entry] = find_method
) -> tuple[Values, list[str]]:
    """Values for `fields` and for the method's options, and notes on those that were dropped.

    A flagfile that names another method than the final one keeps its benchmark and budget. It
    loses its optimizer settings, and the options that the final method lacks. A rate that a
    benchmark's shared flags give is for every method.
    """
    named = _methods_by_flagfile(command_line, fields)
    options = {method: fields_of(find(method).options) for method in named.values()}
    method: str = peek(command_line, {"method": fields["method"]}).get("method", "")
    of_method = options.get(method, {})
    of_named = {name: field for group in options.values() for name, field in group.items()}

    def carries_over(name: str) -> bool:
        return name in fields or (name in of_method and not of_method[name].rules.tuned)

    values: Values = {}
    dropped = []
    for arguments in command_line:
        written_for: str = named.get(arguments.flagfile, method) if arguments.flagfile else method
        known = of_named | options.get(written_for, {}) | dict(fields)
        if _flags_outside(known, arguments) or arguments.keywords.keys() - known.keys():
            known = fields_of_any_method() | known
        for name, value in only_flags(*parse(arguments, known)).items():
            is_shared_rate = arguments.is_shared and name == "learning_rate"
            if written_for == method or carries_over(name) or is_shared_rate:
                values[name] = value
            else:
                dropped.append(name)
    unused = [f"--{name}" for name in dict.fromkeys(dropped) if name not in values]
    note = f"{method} takes its own defaults, so the flagfile's {', '.join(unused)} went unused."
    return values, [note] if unused else []
