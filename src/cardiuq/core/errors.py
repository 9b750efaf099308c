"""The error that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]


class InputError(ValueError):
    """Input that the user can correct. The message says what is wrong and what to do.

    `key` is the place in the study file, such as `("parameters", "gKr", "scales")`. Code that knows the
    key but not the file sets it, and the study loader adds the file and line.
    """

    def __init__(self, message: str, *, key: Key = ()) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def under(*key: str | int) -> Iterator[None]:
    """Place any `InputError` raised inside under this key of the study file."""
    try:
        yield
    except InputError as error:
        error.key = (*key, *error.key)
        raise


def explain(error: InputError | OSError) -> str:
    """Return what to tell the user."""
    if isinstance(error, InputError):
        return str(error)
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}. Correct this and try again."


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return "Did you mean ...?" with the nearest known name, or else `otherwise`."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[close[0]]!r}?" if close else otherwise
