"""Reading a plant file, so that a mistake gets one message with its place and cause."""

import os
import re
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from flawline.errors import FlawlineError, suggest
from flawline_services.plant.schema import Plant
from flawline_services.plant.sections import PlacedError, Section

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 20

Place = tuple[str | int, ...]

_SECRET = re.compile(r"\$\{(file:)?([^}]+)\}")
_SYNTAX_HINTS = {
    "'\\t'": "Indent with spaces.",
    "escape": "Write a Windows path without double quotes.",
    "but got '{'": "Inside { }, put ${...} in single quotes.",
    "\N{NO-BREAK SPACE}": "The file has no-break spaces, as text from a web page does; type them again as spaces.",
}
_EXPECTED = {
    "model_type": "expected keys with values, such as {key: value}",
    "dict_type": "expected names with their settings, such as {name: {key: value}}",
    "list_type": "expected a list, with a dash before each entry",
    "string_type": "expected a single value",
    "too_short": "expected at least one entry",
}


def load_plant(path: Path) -> Plant:
    document = _Document(path)
    try:
        return Plant.model_validate(document.read(), context={"folder": path.absolute().parent})
    except ValidationError as error:
        # A mistyped key also shows up as a missing one, and the typing mistake is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise document.mistake(*_explain(first)) from None


class _Document:
    """Scalars stay text until the schema types them, so that a line named 007 or NO keeps its name.

    No message quotes the file, which may hold passwords.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[Place, int] = {}
        self._values = 0

    def read(self) -> Any:
        if not self._path.is_file():
            raise FlawlineError(f"{self._path}: there is no such plant file.")
        if self._path.stat().st_size > MAX_BYTES:
            raise FlawlineError(f"{self._path}: a plant file may have at most {MAX_BYTES:,} bytes.")
        try:
            root = YAML(typ="safe", pure=True).compose(self._path.read_bytes())
        except MarkedYAMLError as error:
            clues = error.problem + (error.problem_mark.buffer or "")
            hint = next((f" {hint}" for clue, hint in _SYNTAX_HINTS.items() if clue in clues), "")
            raise FlawlineError(f"{self._path}, line {error.problem_mark.line + 1}: {error.problem}.{hint}") from None
        except YAMLError:
            raise FlawlineError(f"{self._path} is not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise FlawlineError(f"{self._path} is nested deeper than {MAX_DEPTH} levels.") from None
        return self._value(root, ()) if root else {}

    def mistake(self, place: Place, cause: str) -> FlawlineError:
        line = next((self._lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in self._lines), None)
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")
        where = ", ".join(filter(None, [str(self._path), f"line {line}" if line else "", keys]))
        return FlawlineError(f"{where}: {cause}{'' if cause.endswith(('.', '?')) else '.'}")

    def _value(self, node: Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        self._values += 1
        if self._values > MAX_VALUES or len(place) > MAX_DEPTH:
            raise self.mistake(place[:1], f"the limits are {MAX_VALUES:,} values and {MAX_DEPTH} levels")
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*place, i)) for i, item in enumerate(node.value)]
        if str(node.tag).endswith(":null"):
            return None
        return _SECRET.sub(lambda reference: self._secret(reference, place), node.value.strip())

    def _mapping(self, node: MappingNode, place: Place) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = key_node.value.strip() if isinstance(key_node.value, str) else "?"
            self._lines[(*place, key)] = key_node.start_mark.line + 1
            if key in values:
                raise self.mistake((*place, key), "this key is given twice")
            values[key] = self._value(value_node, (*place, key))
        if isinstance(values.get("<<"), dict):
            values = values.pop("<<") | values
        if empty := [key for key, value in values.items() if value is None]:
            raise self.mistake((*place, empty[0]), "this key has no value; give it one, or check the indentation")
        return values

    def _secret(self, reference: re.Match[str], place: Place) -> str:
        from_file, name = reference.groups()
        if from_file:
            try:
                secret = (self._path.parent / name.replace("\\", "/")).read_text("utf-8-sig").strip()
            except (OSError, UnicodeError):
                raise self.mistake(place, f"the file {name} cannot be read as UTF-8 text") from None
        elif name in os.environ:
            secret = os.environ[name]
        else:
            raise self.mistake(place, f"the environment variable {name} is not set")
        before, after = reference.string[: reference.start()], reference.string[reference.end() :]
        is_password = re.search(r"://.*:$", before) and after.startswith("@")
        return quote(secret, safe="") if is_password else secret


def _explain(details: ErrorDetails) -> tuple[Place, str]:
    place, kind = details["loc"], details["type"]
    if kind == "extra_forbidden":
        return place, f"unknown key. {suggest(str(place[-1]), _keys_at(place[:-1]))}"
    if kind == "missing":
        return place[:-1], f'the key "{place[-1]}" is missing'
    if kind == "value_error":
        cause = details["ctx"]["error"]
        return (*place, *(cause.place if isinstance(cause, PlacedError) else ())), str(cause)
    return place, _EXPECTED.get(kind, details["msg"].replace("Input should be", "expected"))


def _keys_at(place: Place) -> list[str]:
    kind: Any = Plant
    for key in place:
        if isinstance(kind, type) and issubclass(kind, Section):
            kind = kind.model_fields[str(key)].annotation
            kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
        else:
            kind = get_args(kind)[-1]  # an entry of a list or a dict
    return list(kind.model_fields)
