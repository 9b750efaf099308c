"""The `simulator` section for `kind: command`."""

import re
import shlex
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from cardiuq.core.settings import Settings

PRINTED = "stdout"
SUFFIXES = (".json", ".csv", ".tsv", ".txt", ".nc")
_SHELL_WORDS = frozenset({"|", "||", "&&", "&", ";", "<", ">", ">>", "2>", "2>&1"})


def _inside_the_run(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"Each run has a folder of its own. Give a name inside it; found {name!r}.")
    return str(path)


def _readable(name: str) -> str:
    if name != PRINTED and PurePosixPath(name).suffix.lower() not in SUFFIXES:
        raise ValueError(f"Give `{PRINTED}`, or a name that ends in {', '.join(SUFFIXES)}; found {name!r}.")
    return name


RunFile = Annotated[str, AfterValidator(_inside_the_run)]


class CommandSettings(Settings):
    """The `simulator` section for `kind: command`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    kind: Literal["command"] = "command"
    command: Annotated[list[str], Field(min_length=1)]
    """The program and its arguments, which may hold placeholders."""
    results: Annotated[list[Annotated[RunFile, AfterValidator(_readable)]], Field(min_length=1)]
    """The files in which the program leaves its outputs, or `stdout` for JSON that it prints."""
    templates: dict[RunFile, str] = Field(default_factory=dict)
    """Each file to write into the run's folder, with the path of its template."""
    files: list[str] = Field(default_factory=list)
    """Files and folders to copy into the run's folder."""
    links: list[str] = Field(default_factory=list)
    """Files and folders that are too large to copy, and that the program only reads."""
    placeholder: str = "{{name}}"
    """How a placeholder is written."""
    time_limit_s: Annotated[float, Field(gt=0, le=1e8)] | None = None
    """The wall-clock time after which a run is ended, and fails."""
    ranks: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    """MPI ranks for each run."""
    srun_mpi: str = "pmi2"
    """The value of srun's --mpi option."""
    units: dict[str, str] = Field(default_factory=dict)
    """The units of parameters and outputs, by name."""

    @field_validator("command", mode="before")
    @classmethod
    def _split(cls, command: Any) -> Any:
        if not isinstance(command, str):
            return command
        try:
            words = shlex.split(re.sub(r"\{\{ +([\w.-]+) +\}\}", r"{{\1}}", command))
        except ValueError as error:
            raise ValueError(f"{error}. Close it, or write the command as a list.") from None
        if stray := _SHELL_WORDS.intersection(words):
            raise ValueError(
                f"No shell reads the command, so {min(stray)!r} would be passed as an argument. Put the "
                "steps in a script, or write the command as a list."
            )
        return words

    @field_validator("results", "files", "links", mode="before")
    @classmethod
    def _one_or_many(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @field_validator("placeholder")
    @classmethod
    def _has_marks(cls, form: str) -> str:
        if not re.fullmatch(r"[^\w\s]+name[^\w\s]+", form):
            raise ValueError(f'Put marks on both sides of the word name, as in "@name@"; found {form!r}.')
        return form
