"""Keeping apart the runs that a function made from different contents of the files that it opened.

Those files are known only once it has run, so they cannot be in its fingerprint. Each store records them.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

from cardiuq.core.errors import InputError
from cardiuq.core.files import digest, file_digest
from cardiuq.store.json_files import read_json, write_json
from cardiuq.store.run_store import RunStore


def record_opened(store: RunStore, read: Mapping[str, str | None], written: Collection[str]) -> None:
    """Call this before saving the runs that opened them."""
    if read:
        record = {"read": dict(sorted(read.items())), "written": sorted(written)}
        write_json(store.folder / f"opened-{digest(record)[:24]}.json", record)


def current_fingerprint(root: Path, fingerprint: str, folder: Path) -> str:
    """Return the first of a chain of fingerprints whose store saw no file other than as it now is."""
    while not _is_current(RunStore(root, fingerprint, (), {}).folder, folder):
        fingerprint = digest([fingerprint, "other data"])
    return fingerprint


def _is_current(store: Path, folder: Path) -> bool:
    try:
        records = [read_json(path) for path in store.glob("opened-*.json")]
    except InputError:
        return False
    written = {name for record in records for name in record["written"]}
    seen = {entry for record in records for entry in record["read"].items() if entry[0] not in written}
    return all(file_digest(folder / name) == content for name, content in seen)
