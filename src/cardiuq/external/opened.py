"""Noting the data files that a user's Python code opens, since a study seldom lists them all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cardiuq.core.files import file_digest

_watching: list[OpenedFiles] = []


@dataclass
class OpenedFiles:
    """Files below `folder`, or opened by a relative path, named relative to it. Compiled code goes unseen."""

    folder: Path
    read: dict[str, str | None] = field(default_factory=dict)
    """The digest of each as it was first opened; None if it did not exist."""
    written: set[str] = field(default_factory=set)
    """The code's own logs and caches, which are no input even if it reads them back."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install_hook()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def note(self, given: Path, *, writes: bool) -> None:
        path = Path(os.path.normpath(given.absolute()))
        is_code = path.suffix in (".py", ".pyc") or {"site-packages", "__pycache__"} & set(path.parts)
        if is_code or (given.is_absolute() and not given.is_relative_to(self.folder)):
            return
        name = os.path.relpath(path, self.folder)
        if writes:
            self.written.add(name)
        elif name not in self.read:
            self.read[name] = None  # First, since taking the digest opens the file again.
            self.read[name] = file_digest(path)


@cache
def _install_hook() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _watching and event == "open" and not isinstance(arguments[0], int):
        writes = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        _watching[-1].note(Path(os.fsdecode(arguments[0])), writes=writes)
    elif _watching and event == "os.rename":
        _watching[-1].note(Path(os.fsdecode(arguments[1])), writes=True)
