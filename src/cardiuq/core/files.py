"""Content digests and atomic writes."""

import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def digest(content: object) -> str:
    """Return a SHA-256 of bytes, or of anything that JSON can hold."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def file_digest(path: Path) -> str | None:
    """Return the SHA-256 of a file of any size, or None if there is no ordinary file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_space(folder: Path) -> None:
    """Raise the system's own error, naming the folder, if a megabyte cannot be written there."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(secrets.token_bytes(2**20))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder.absolute())) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so that readers never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(6)}.part")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError, RuntimeError:
        require_space(path.parent)  # HDF5 reports a full disk as "HDF error" or "Permission denied".
        raise
    finally:
        scratch.unlink(missing_ok=True)
