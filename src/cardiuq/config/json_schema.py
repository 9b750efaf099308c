"""The study file as a JSON Schema, for editors and for the reference page."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from cardiuq.config.kinds import MODULES, find_kind
from cardiuq.config.posterior import TABLES
from cardiuq.config.schema import ANALYSES, StudySettings

_PATH = {"type": "string", "description": "The path of a table."}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def study_schema() -> dict[str, Any]:
    """Describe a file as it is written, before tables are read and defaults filled in."""
    kinds = list(map(find_kind, MODULES))
    models: list[Any] = [
        StudySettings,
        *(each.settings for each in kinds),
        *(each.parameter for each in kinds),
    ]
    references, whole = models_json_schema(
        [(each, "validation") for each in models], schema_generator=_Untitled
    )
    definitions = whole["$defs"]

    def definition(reference: dict[str, Any]) -> dict[str, Any]:
        return definitions[reference["$ref"].rpartition("/")[2]]

    def or_path(section: dict[str, Any], key: str) -> None:
        inline = section["properties"][key]
        section["properties"][key] = {"description": inline.pop("description"), "anyOf": [inline, _PATH]}

    top = definitions.pop("StudySettings")
    keys = top["properties"]
    simulators = [references[each.settings, "validation"] for each in kinds]
    parameters = [references[each, "validation"] for each in dict.fromkeys(each.parameter for each in kinds)]
    keys["simulator"] = {"description": keys["simulator"]["description"], "anyOf": simulators}
    keys["parameters"]["additionalProperties"] = {"anyOf": parameters}
    del definitions["Settings"], definitions["ModelParameter"]["required"]  # A clamp has default priors.
    or_path(top, "observations")
    or_path(definitions["TissueSettings"], "probes")
    for name, key in TABLES:
        or_path(definition(keys[name]["anyOf"][0]), key)
    for key in ("command", "results"):
        words = definitions["CommandSettings"]["properties"][key]
        words["anyOf"] = [{"type": words.pop("type")}, {"type": "string"}]
        del words["items"]
    for name in ANALYSES:
        del keys[name]["default"]  # An empty section takes the defaults, and is not the same as none.
    top["anyOf"] = [{"required": top.pop("required")}, {"required": ["extends"]}]
    head = {"$schema": GenerateJsonSchema.schema_dialect, "title": "A cardiuq study"}
    return top | head | {"$defs": definitions}
