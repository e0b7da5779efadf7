"""Writes flawline/values.schema.json: the plant file's own schema, and the types of the defaults in values.yaml."""

import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from ruamel.yaml import YAML

from flawline_services.plant import Plant

Schema = dict[str, Any]

CHART = Path(__file__).parent / "flawline"

_REFERENCE = r"\$\{[^}]+\}"
_PLACEMENT = {
    "resources": {"type": "object"},
    "nodeSelector": {"type": "object"},
    "tolerations": {"type": "array"},
    "affinity": {"type": "object"},
    "priorityClassName": {"type": "string"},
}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}


def _section(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


_BY_KEY = {
    "annotations": _TEXTS,
    "labels": _TEXTS,
    "shares": _TEXTS,
    "lines": {"type": "object", "additionalProperties": _section(_PLACEMENT)},
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "type": {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
}


class _AsWritten(GenerateJsonSchema):
    """The loader takes more than the fields' types say: references to secrets, and short forms."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])  # a key without a value is refused

    def int_schema(self, schema: Any) -> Schema:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": _REFERENCE}

    def float_schema(self, schema: Any) -> Schema:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": _REFERENCE}

    def function_plain_schema(self, schema: Any) -> Schema:
        return {}  # left to the migration hook, as are the checks across keys

    def function_before_schema(self, schema: Any) -> Schema:
        full = self.generate_inner(schema["schema"])
        return {"if": {"type": ["array", "object"]}, "then": full}


def _keep_secrets_out(schema: Any) -> Any:
    """The plant file goes into a ConfigMap. Helm quotes a value that fails a pattern, and none that fails a const."""
    if not isinstance(schema, dict):
        return schema
    if schema.get("format") == "password":
        return {"type": "string", "if": {"pattern": f"^{_REFERENCE}$"}, "else": {"const": "${KEY}"}}
    kept = {key: _keep_secrets_out(value) for key, value in schema.items()}
    for key in kept.get("properties", {}).keys() & {"source", "url", "endpoint"}:
        has_password = {"type": "string", "pattern": r"://[^/:@]*:([^$/][^/]*|\$[^{/][^/]*)@"}
        kept["properties"][key] |= {"if": has_password, "then": {"const": "SCHEME://USER:${KEY}@HOST"}}
    return kept


def _like(default: Any, key: str = "") -> Schema:
    if key in _BY_KEY:
        return _BY_KEY[key]
    if isinstance(default, dict):
        properties = {name: _like(value, name) for name, value in default.items()}
        return _section(properties | (_PLACEMENT if "resources" in default else {}))
    if type(default) is int:
        return {"type": "integer", "minimum": 1}
    return {"type": {bool: "boolean", str: "string", list: "array"}[type(default)]}


def values_schema() -> str:
    defaults = YAML(typ="safe").load(CHART / "values.yaml")
    plant = _keep_secrets_out(Plant.model_json_schema(schema_generator=_AsWritten))
    plant["required"] += ["kafka", "s3", "database", *defaults.pop("plant")]
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": plant.pop("$defs")} | _like(defaults)
    schema["properties"] |= {"plant": plant, "global": {"type": "object"}}  # the second comes from a parent chart
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    (CHART / "values.schema.json").write_text(values_schema())
