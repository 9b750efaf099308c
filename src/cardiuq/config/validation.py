"""Turning pydantic's findings into one message that a modeller can act on."""

import re
import reprlib
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cardiuq.core.errors import InputError, Key, suggest

DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")


def comma_advice(written: str) -> str:
    return f"{written} is no number here. Write a decimal point, and nothing between thousands."


def validate[Model: BaseModel](model: type[Model], content: Any) -> Model:
    """Return `content` as a `model`, or raise an `InputError` with the key of its most telling mistake."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        findings = [(_key(finding, content), finding) for finding in error.errors()]
    # A misspelt key also leaves the right one missing. Of a union's branches, the deepest is the one meant.
    key, finding = max(findings, key=lambda pair: (pair[1]["type"] == "extra_forbidden", len(pair[0])))
    cause = finding.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        raise InputError(str(cause), key=(*key, *cause.key))
    raise InputError(str(cause) if cause else _explain(finding, key, model), key=key)


def _key(finding: ErrorDetails, content: Any) -> Key:
    """Return the finding's place without the labels that pydantic adds for the branches of unions."""
    key = []
    for part in finding["loc"]:
        in_mapping = isinstance(content, dict) and part in content
        if in_mapping or (isinstance(content, list) and isinstance(part, int)):
            key.append(part)
            content = content[part]
    return (*key, finding["loc"][-1]) if finding["type"] == "missing" else tuple(key)


def _explain(finding: ErrorDetails, key: Key, model: type[BaseModel]) -> str:
    given = "nothing" if finding["input"] is None else reprlib.repr(finding["input"])
    if isinstance(written := finding["input"], str) and DECIMAL_COMMA.fullmatch(written):
        return comma_advice(written)
    match finding["type"]:
        case "extra_forbidden":
            known = _known_keys(model, key[:-1])
            listing = f"The keys here are {', '.join(known)}."
            return f"Unknown key {key[-1]!r}. {suggest(str(key[-1]), known, listing)}"
        case "missing":
            return f"The key {key[-1]!r} is missing. Add it."
        case "model_type" | "dict_type":
            return f"This needs `key: value` pairs under it, or {{}} for none; found {given}."
        case "list_type" | "tuple_type":
            return f"This should be a list, such as [a, b]; found {given}."
    return f"{finding['msg'].replace('Input should', 'This should')}; found {given}."


def _known_keys(model: type[BaseModel], key: Key) -> list[str]:
    types: list[Any] = [model]
    for part in key:
        types = [branch for outer in types for branch in _branches(_inside(outer, part))]
    return [name for each in types for name in getattr(each, "model_fields", ())]


def _inside(annotation: Any, part: str | int) -> Any:
    """Return the type of a model's field, or of a container's items."""
    if part in getattr(annotation, "model_fields", ()):
        return annotation.model_fields[part].annotation
    arguments = [argument for argument in get_args(annotation) if argument is not ...]
    return arguments[-1] if arguments else None


def _branches(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _branches(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for branch in get_args(annotation):
            yield from _branches(branch)
    else:
        yield annotation
