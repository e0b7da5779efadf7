"""Turning label files into documents and values, with errors that a person can act on."""

import json
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from lxml import etree
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from flawline.data.dataset import Problem
from flawline.errors import FlawlineError

MAX_LABEL_BYTES = 1 << 29
MAX_YAML_BYTES = 1 << 20
MAX_COORDINATE = 1e9

Element = etree._Element
Lines = list[tuple[int, str]]  # the lines that are not blank, each with its number
T = TypeVar("T")

_NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8"
_TYPE_NAMES: dict[type, str] = {list: "a list", dict: "an object", str: "text"}


class LabelError(Exception):
    """A label file, or its part about one image, cannot be understood."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    def problem(self, file: Path) -> Problem:
        return Problem(file, str(self), "bad-label", left_out=True, line=self.line)


def stop(file: Path, message: str, line: int | None = None) -> FlawlineError:
    """The error for a fault that casts doubt on the whole set."""
    return FlawlineError(str(Problem(file, message, line=line)))


@contextmanager
def at_line(line: int | None) -> Iterator[None]:
    try:
        yield
    except LabelError as error:
        error.line = error.line or line
        raise


def load_lines(file: Path) -> Lines:
    try:
        text = _read(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LabelError(_NOT_UTF8) from error
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def load_json(file: Path) -> Any:
    try:
        return json.loads(_read(file))
    except UnicodeDecodeError as error:
        raise LabelError(_NOT_UTF8) from error
    except json.JSONDecodeError as error:
        raise LabelError(f"the JSON is cut short or damaged: {error.msg}", error.lineno) from error
    except (RecursionError, ValueError) as error:
        raise LabelError("the JSON is nested too deeply, or holds a number with thousands of digits") from error


def load_xml(file: Path) -> Element:
    try:
        return etree.fromstring(_read(file).lstrip(), etree.XMLParser(remove_comments=True, remove_pis=True))
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_INVALID_ENCODING:
            declaration = '<?xml version="1.0" encoding="GBK"?>'
            raise LabelError(f"{_NOT_UTF8}, or name its encoding first, as in {declaration}", error.lineno) from error
        raise LabelError(f"the XML is cut short or damaged: {error.msg}", error.lineno) from error


def load_yaml(file: Path) -> Any:
    """Every scalar stays text, so that a class called `no` or `007` keeps its name."""
    try:
        return YAML(typ="base", pure=True).load(_read(file, MAX_YAML_BYTES))
    except (YAMLError, RecursionError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it is not UTF-8, or is nested too deeply"
        raise LabelError(f"the YAML cannot be read: {cause}", mark.line + 1 if mark else None) from error


def number(value: object, name: str) -> float:
    if value is None:
        raise LabelError(f"{name} is missing")
    parsed = as_number(value)
    if parsed is None:
        raise LabelError(f"{name} is {reprlib.repr(value)}; expected a number such as 12.5")
    return parsed


def as_number(value: object) -> float | None:
    """None for anything but a plausible coordinate, so also for NaN and infinity."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        return float(value) if abs(float(value)) <= MAX_COORDINATE else None
    except (ValueError, OverflowError):
        return None


def expect(value: object, kind: type[T], name: str) -> T:
    if not isinstance(value, kind):
        found = "missing" if value is None else reprlib.repr(value)
        raise LabelError(f"{name} is {found}; expected {_TYPE_NAMES[kind]}")
    return value


def records(value: object, name: str) -> list[dict[str, Any]]:
    """A JSON list of objects."""
    return [expect(item, dict, f"an item of {name}") for item in expect(value, list, name)]


def _read(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        size = file.stat().st_size
        if size > limit:
            raise LabelError(f"the file has {size:,} bytes, and the limit is {limit:,}")
        return file.read_bytes()
    except OSError as error:
        raise LabelError(f"the file cannot be read: {error.strerror}") from error
