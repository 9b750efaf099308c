"""A YAML 1.2 file whose keys can be traced back to their lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cardiuq.config.validation import DECIMAL_COMMA, comma_advice
from cardiuq.core.errors import InputError, Key

EXTENDS = "extends"
MAX_BYTES = 1_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 50


class LocatedError(InputError):
    """An input error whose message already says where."""


def read_document(path: Path) -> dict[str, Any]:
    """Return the file's content. Keys are always text, so that a protocol may be called 500."""
    yaml = YAML(typ="safe", pure=True)
    root = _compose(path)
    if not isinstance(root, MappingNode):
        raise LocatedError(f"{path}: A study file holds `key: value` lines. `cardiuq init MODEL` writes one.")
    for count, node in enumerate(_expand(root, path)):
        if count > MAX_VALUES:
            raise LocatedError(f"{path}: Its aliases expand to over {MAX_VALUES:,} values. Use fewer.")
        if isinstance(node, MappingNode):
            _make_keys_unique_text(node, path)
    with _yaml_errors(path):
        return yaml.constructor.construct_document(root)


def read_study(path: Path) -> dict[str, Any]:
    """Return a study file's content, over that of any file which it `extends`."""
    content = read_document(path)
    if (name := content.get(EXTENDS)) is None:
        return content
    if not isinstance(name, str) or Path(name).name != name or not (path.parent / name).is_file():
        raise LocatedError(
            f"{where(path, (EXTENDS,))}: There is no file {name!r} beside this one. Name a study file in the "
            "same folder, so that the paths in both mean the same."
        )
    base = read_document(path.parent / name)
    if EXTENDS in base:
        raise LocatedError(
            f"{where(path, (EXTENDS,))}: {name} extends a file itself. Name one that does not."
        )
    return base | content


def where(path: Path, key: Key) -> str:
    """Return the file, the key, and the line of as much of the key as the file holds."""
    if not key:
        return str(path)
    node, line = _compose(path) if path.exists() else None, ""
    sections = (
        {name.value: value.value for name, value in node.value} if isinstance(node, MappingNode) else {}
    )
    if key[0] not in sections and isinstance(base := sections.get(EXTENDS), str):
        return where(path.parent / base, key)
    for part in key:
        if isinstance(node, MappingNode):
            entries = [entry for entry in node.value if entry[0].value == str(part)]
        elif isinstance(node, SequenceNode):
            entries = [(item, item) for index, item in enumerate(node.value) if index == part]
        else:
            entries = []
        if not entries:
            break
        node, line = entries[0][1], f", line {entries[0][0].start_mark.line + 1}"
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return f"{path}{line}, {name.removeprefix('.')}"


@contextmanager
def locating(path: Path, *prefix: str | int) -> Iterator[None]:
    """Add the file and line to any `InputError` raised inside, whose key is taken to lie under `prefix`."""
    try:
        yield
    except LocatedError:
        raise
    except InputError as error:
        key = (*prefix, *error.key)
        raise LocatedError(f"{where(path, key)}: {error}", key=key) from error.__cause__


def _compose(path: Path) -> Node | None:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise LocatedError(f"{path}: {error.strerror}. Give the path of a study file.") from None
    if len(content) > MAX_BYTES:
        raise LocatedError(f"{path}: A study file may hold {MAX_BYTES:,} bytes. Is this the right file?")
    if pasted := re.search(rb"^(?: *|[^#\n]*:)\xc2\xa0", content, re.MULTILINE):
        line = content.count(b"\n", 0, pasted.start()) + 1
        raise LocatedError(f"{path}, line {line}: It has a no-break space, as pasted text may. Type a space.")
    with _yaml_errors(path):
        return YAML(typ="safe", pure=True).compose(content)


@contextmanager
def _yaml_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except MarkedYAMLError as error:
        start = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise LocatedError(
            f"{path}, line {error.problem_mark.line + 1}: Not valid YAML: {error.problem}{start}. "
            "Check the indentation (spaces, not tabs), brackets and quotes."
        ) from None
    except (YAMLError, ValueError, KeyError) as error:
        problem = " ".join(str(error).split())
        raise LocatedError(f"{path}: Not valid YAML: {problem}. It must be plain UTF-8 text.") from None
    except RecursionError:
        raise _too_deep(path) from None


def _too_deep(path: Path) -> LocatedError:
    return LocatedError(
        f"{path}: It nests over {MAX_DEPTH} levels deep, or an alias holds itself. Flatten it."
    )


def _expand(root: Node, path: Path) -> Iterator[Node]:
    """Yield every node, once for each alias that reaches it."""
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(path)
        yield node
        if isinstance(node, MappingNode):
            pending.extend((value, depth + 1) for _, value in node.value)
        elif isinstance(node, SequenceNode):
            pending.extend((item, depth + 1) for item in node.value)


def _make_keys_unique_text(mapping: MappingNode, path: Path) -> None:
    lines: dict[str, int] = {}
    for (_, before), (key, value) in pairwise(mapping.value):
        # Between braces, `low: 0,5` is the value 0 and then a key 5 with nothing.
        written = f"{before.value},{key.value}" if isinstance(before, ScalarNode) else ""
        if value.value == "" and DECIMAL_COMMA.fullmatch(written):
            raise LocatedError(f"{path}, line {key.start_mark.line + 1}: {comma_advice(written)}")
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, ScalarNode):
            raise LocatedError(
                f"{path}, line {line}: A key must be a plain name. Check the brackets, and put a placeholder "
                'in quotes, as in "{{name}}".'
            )
        if key.value in lines:
            raise LocatedError(
                f"{path}, line {line}: {key.value!r} is repeated from line {lines[key.value]}. Keep one."
            )
        lines[key.value] = line
        if key.value != "<<":
            key.tag = "tag:yaml.org,2002:str"
