"""JSON Schemas of the configuration and of flow cases, for editors and for the reference."""

from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from metroline.config.model import Config
from metroline.config.values import in_words
from metroline.flow.beside_steps import BESIDE_STEPS, STEP_LISTS
from metroline.flow.steps import STEPS, options_of
from metroline.testing.model import Case

_DIALECT = {"$schema": "http://json-schema.org/draft-07/schema#"}
_SCALAR = ["string", "number", "boolean"]
_FROM_THE_ENVIRONMENT = {"type": "string", "pattern": r"\$\{"}
_STEP = {"$ref": "#/$defs/Step"}


class _Strict(GenerateJsonSchema):
    """Says what each value is. `_loosen` then allows the other ways of writing it."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def encode_default(self, dft: Any) -> Any:
        return in_words(dft) if isinstance(dft, timedelta) else super().encode_default(dft)


def strict_schema() -> dict[str, Any]:
    types = {"Config": Config, **{kind: options_of(kind) for kind in STEPS}, **BESIDE_STEPS}
    inputs: list[Any] = [(name, "validation", TypeAdapter(kind)) for name, kind in types.items()]
    schemas, shared = TypeAdapter.json_schemas(inputs, schema_generator=_Strict)
    definitions = shared["$defs"]
    options = {
        kind: schemas[kind, "validation"] | {"description": STEPS[kind].__doc__} for kind in STEPS
    }
    for key, kind in BESIDE_STEPS.items():
        options[key] = schemas[key, "validation"] | {
            "description": kind.__metadata__[-1].description
        }
    for key in ("name", "when"):  # An editor accepts all that the schema of 0.2.0 did.
        options[key].pop("minLength", None)
    for key in STEP_LISTS:
        options[key]["items"] = _STEP
    definitions["Step"] = {"type": "object", "properties": options, "additionalProperties": False}
    for definition in definitions.values():
        for key in {"steps", "on-failure"} & definition.get("properties", {}).keys():
            definition["properties"][key]["items"] = _STEP
    return {**definitions.pop("Config"), "$defs": definitions}


def config_schema() -> dict[str, Any]:
    schema = _loosen(strict_schema())
    definitions = schema["$defs"]
    # Spring's block has dotted keys and other spellings.
    schema["patternProperties"] = {r"^script\.": {}}
    for name in ("ScriptBlock", "ConnectionEvents", "RetryPolicy"):
        definitions[name]["patternProperties"] = {r"[.A-Z_]": {}}
    for name in ("Broker", "TriggerSettings"):
        definitions[name]["properties"]["wait-for-transfer"]["anyOf"].append({"type": "boolean"})
    for definition in definitions.values():
        if outage := definition.get("properties", {}).get("outage"):
            outage["anyOf"] = [{"$ref": outage.pop("$ref")}, {"type": ["boolean", "string"]}]
    return _DIALECT | schema


def included_schema() -> dict[str, Any]:
    """What the whole configuration requires may stand in another of its files."""
    schema = config_schema()
    del schema["required"]
    for block in schema["properties"].values():
        if name := block.get("$ref", "").rpartition("/")[2]:
            schema["$defs"][name].pop("required", None)
    return schema


def cases_schema() -> dict[str, Any]:
    schema = _loosen(TypeAdapter(list[Case]).json_schema(schema_generator=_Strict))
    short = ("Stub", "Crash", "CancelRun", "ResumeRun")
    for name in [name for name in schema["$defs"] if name.endswith(short)]:
        stub = schema["$defs"][name]
        schema["$defs"][name] = {"anyOf": [next(iter(stub["properties"].values())), stub]}
    return _DIALECT | schema


def _loosen(schema: dict[str, Any]) -> dict[str, Any]:
    schema = {key: value for key, value in schema.items() if (key, value) != ("default", None)}
    for key in ("properties", "$defs"):
        if key in schema:
            schema[key] = {name: _loosen(inner) for name, inner in schema[key].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _loosen(schema[key])
    if "anyOf" in schema:
        schema["anyOf"] = list(map(_loosen, schema["anyOf"]))
    kind = schema.get("type")
    if "enum" in schema or kind in ("integer", "number", "boolean"):
        notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return notes | {"anyOf": [schema, _FROM_THE_ENVIRONMENT]}
    if schema.pop("format", None) or kind == "string":
        schema["type"] = _SCALAR
    elif kind == "object":
        schema["type"] = ["object", "null"]
    elif kind == "array" and "$ref" not in schema.get("items", ()):
        schema["type"] = ["array", "string", "number"]
    return schema
