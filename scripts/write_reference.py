#!/usr/bin/env python
"""Writes config/study.schema.json and docs/reference.md from the settings' own types and docstrings."""

import json
import re
from pathlib import Path

from cardiuq.config.json_schema import study_schema

ROOT = Path(__file__).resolve().parents[1]
HEAD = """\
# Study-file reference

Every key, with its type, range and default. [The study file](study-file.md) explains how they fit together.
`scripts/write_reference.py` generates this page and [the JSON Schema](../config/study.schema.json).
"""
NOUNS = {"string": "text", "boolean": "true or false", "object": "mapping", "array": "list"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def title(name):
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub("(Settings|Section)$", "", name)).capitalize()


def type_of(node, used):
    """Describe a type in words, and add the sections that it refers to to `used`."""
    if "$ref" in node:
        used.append(name := node["$ref"].rpartition("/")[2])
        return f"[{title(name).lower()}](#{title(name).lower().replace(' ', '-')})"
    if "anyOf" in node:
        return " or ".join(type_of(each, used) for each in node["anyOf"] if each.get("type") != "null")
    if "enum" in node or "const" in node:
        return ", ".join(f"`{plain(each)}`" for each in node.get("enum") or [node["const"]])
    inner = [node.get("items"), node.get("additionalProperties"), *node.get("patternProperties", {}).values()]
    if inner := next((each for each in inner if isinstance(each, dict) and each), None):
        text = type_of(inner, used)
        return f"{NOUNS[node['type']]} of {f'({text})' if ' or ' in text else text}"
    bounds = " and ".join(f"{sign} {node[key]:g}" for key, sign in BOUNDS.items() if key in node)
    return f"{NOUNS.get(node.get('type'), node.get('type', 'any'))} {bounds}".strip()


def plain(value):
    return json.dumps(value).replace('"', "")


def reference(schema):
    sections, used, lines = schema["$defs"] | {"Study": schema}, ["Study"], [HEAD]
    for index, name in enumerate(used):  # It grows as sections refer to others.
        if name in used[:index]:
            continue
        section = sections[name]
        lines += [f"## {title(name)}\n", f"{' '.join(section['description'].split())}\n"]
        lines += ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for key, node in section["properties"].items():
            default = "" if node.get("default") is None else f"`{plain(node['default'])}`"
            default = "required" if key in section.get("required", ()) else default
            own: list[str] = []
            kind, meaning = type_of(node, own), node.get("description")
            meaning = meaning or (sections[own[0]]["description"].split("\n")[0] if own else "")
            lines.append(f"| `{key}` | {kind} | {default} | {' '.join(meaning.split())} |")
            used += own
        lines.append("")
    return "\n".join(lines)


def files():
    schema = study_schema()
    return {
        "config/study.schema.json": json.dumps(schema, indent=1) + "\n",
        "docs/reference.md": reference(schema),
    }


if __name__ == "__main__":
    for name, text in files().items():
        (ROOT / name).write_text(text, encoding="utf-8")
