"""The JSON files of a study."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cardiuq.core.errors import InputError
from cardiuq.core.files import replacing
from cardiuq.store.layout import Layout


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON atomically, with null for NaN and infinity. A file that would not change is left."""
    strict = json.loads(json.dumps(content), parse_constant=lambda _: None)
    data = (json.dumps(strict, indent=1) + "\n").encode()
    if not path.exists() or path.read_bytes() != data:
        with replacing(path) as scratch:
            scratch.write_bytes(data)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        raise InputError(f"{path}: It is missing or damaged. Run the study again to rebuild it.") from None


def read_summaries(layout: Layout, analyses: Iterable[str]) -> dict[str, Any]:
    """Return the summary of each of the analyses that has finished."""
    return {name: read_json(layout.summary_of(name)) for name in analyses if layout.summary_of(name).exists()}
