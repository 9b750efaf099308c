"""What goes into each run of a program.

A run's folder holds only what is in the fingerprint. So a file that the study forgot to name is not found,
which is noticed at once, whereas reading it in place would leave stale runs once it was edited.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from cardiuq.core.errors import InputError
from cardiuq.core.files import digest, file_digest
from cardiuq.external.command_settings import CommandSettings
from cardiuq.external.script import parse_with_imports
from cardiuq.external.templates import Placeholders

MAX_TEMPLATE_BYTES = 10**8
MAX_FILES = 100_000


class Inputs:
    """A command, its templates and its files, checked against the parameters."""

    def __init__(self, settings: CommandSettings, parameters: tuple[str, ...], folder: Path) -> None:
        self._folder = folder = Path(os.path.normpath(folder.absolute()))
        self._marks = Placeholders(settings.placeholder, parameters)
        self._written = {Path(name) for name in (*settings.results, *settings.templates)}
        self._copies: dict[Path, Path] = {}
        self._links: dict[Path, Path] = {}
        self._templates: dict[str, str] = {}
        self._digests: dict[str, str] = {}
        self._seen: dict[Path, tuple[tuple[int, int], str]] = {}
        used: set[str] = set()
        for key, places in (("links", self._links), ("files", self._copies)):
            for index, name in enumerate(getattr(settings, key)):
                with _blaming(key, index):
                    self._add(folder / name, places)
        for target, name in settings.templates.items():
            with _blaming("templates", target):
                self._templates[target] = _read_template(folder / name)
                used |= self._marks.used(self._templates[target], name)
        self._words = []
        for index, word in enumerate(settings.command):
            with _blaming("command", index):
                used |= self._marks.used(word)
                self._words.append(self._argument(word) if index else self._program(word))
        if unused := [name for name in parameters if name not in used]:
            raise InputError(
                f"The program is never given it. Write {self._marks.written(unused[0])} in `command` or in a "
                "template.",
                key=("parameters", unused[0]),
            )
        for name in set(settings.results) & set(settings.templates):
            raise InputError(f"{name} is also an input. Use two names.", key=("simulator", "results"))
        self.fingerprint = digest([settings.command, settings.placeholder, self._templates, self._digests])

    def prepare(self, run: Path, values: Mapping[str, float]) -> list[str]:
        """Fill a run's empty folder, and return its command."""
        for target in (*self._copies, *self._links, *self._written):
            (run / target).parent.mkdir(parents=True, exist_ok=True)
        for target, source in self._copies.items():
            shutil.copy(source, run / target)
        for target, source in self._links.items():
            (run / target).symlink_to(source)
        for name, text in self._templates.items():
            (run / name).write_bytes(self._marks.fill(text, values).encode(errors="surrogateescape"))
        return [self._marks.fill(word, values) for word in self._words]

    def require_unchanged(self) -> None:
        """Refuse to let a run of edited files pass for one of the files that the fingerprint describes."""
        for path, (signature, content) in self._seen.items():
            if not path.exists() or (_signature(path) != signature and _content(path) != content):
                raise InputError(
                    f"{path} changed while the program ran. Run the study again. If the program writes this "
                    "file, have it write in its working folder instead.",
                    key=("simulator",),
                )

    def _program(self, word: str) -> str:
        beside = self._folder / word
        if Path(word) in map(Path, self._templates):
            raise InputError(f"A template is not executable. Name its interpreter first, as in [sh, {word}].")
        if "/" not in word and not beside.is_file():
            if found := shutil.which(word):
                return str(Path(found).absolute())
            raise InputError(f"There is no program {word!r} on PATH or beside the study file. Give its path.")
        with beside.open("rb") as file:
            is_script = file.read(2) == b"#!"
        if not os.access(beside, os.X_OK):
            raise InputError(f"{beside} is not executable. Use `chmod +x`, or name its interpreter first.")
        if is_script and (name := self._named(word)) != str(beside):
            return f"./{Path(name)}"
        self._note(word, beside)  # A binary stays in place, where it can find its libraries.
        return str(beside)

    def _argument(self, word: str) -> str:
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        is_input = os.path.isfile(self._folder / value) and Path(value) not in self._written  # noqa: PTH113
        return option + equals + self._named(value) if is_input else word

    def _named(self, word: str) -> str:
        """Take in a file that the command names, and the Python files that it imports. Return its name."""
        path = self._folder / word
        stays = Path(word).is_absolute() or ".." in Path(word).parts
        imported: list[Path] = []
        if path.suffix == ".py":
            with suppress(InputError):  # It may be written for another version of Python.
                imported = list(parse_with_imports(path))
        for file in {path, *imported}:
            if stays:
                self._note(str(Path(word).parent / file.relative_to(path.parent)), file)
            else:
                self._add(file, self._copies)
        return str(path) if stays else word

    def _add(self, source: Path, places: dict[Path, Path]) -> None:
        """Give a file, or each file of a folder, its place: the same path, or from outside, its name."""
        source = Path(os.path.normpath(source))
        if self._folder.is_relative_to(source):
            raise InputError("This folder holds the study itself. Name the files or folders inside it.")
        base = self._folder if source.is_relative_to(self._folder) else source.parent
        for file in _files(source):
            target = file.relative_to(base)
            taken = self._copies.get(target) or self._links.get(target)
            if taken not in (None, file):
                raise InputError(f"{taken} and {file} would both be {target} in the run. Rename one.")
            if taken is None and target not in self._written:  # An old result must never be carried in.
                places[target] = file
                self._note(str(target), file)

    def _note(self, name: str, path: Path) -> None:
        if len(self._seen) >= MAX_FILES:
            raise InputError(f"A run may have {MAX_FILES:,} input files. Name only those that it reads.")
        self._seen[path] = _signature(path), _content(path)
        self._digests[name] = self._seen[path][1]


def _files(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield source
    elif source.name not in ("__pycache__", ".git"):
        for entry in sorted(source.iterdir()):
            yield from _files(entry)


def _signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _content(path: Path) -> str:
    if content := file_digest(path):
        return content
    raise InputError(f"{path} is not an ordinary file. Leave it out.")


def _read_template(path: Path) -> str:
    if path.stat().st_size > MAX_TEMPLATE_BYTES:
        raise InputError(f"A template may hold {MAX_TEMPLATE_BYTES:,} bytes. Move its fixed part to `files`.")
    return path.read_bytes().decode(errors="surrogateescape")


@contextmanager
def _blaming(*key: str | int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{error.filename}: {error.strerror}. Paths are relative to the study file."
        raise InputError(message, key=("simulator", *key)) from None
    except InputError as error:
        raise InputError(str(error), key=("simulator", *key)) from None
