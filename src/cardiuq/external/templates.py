"""Text with placeholders for parameters. Nothing else in it has any meaning, and nothing is evaluated."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiuq.core.errors import InputError, suggest

NAME = "name"


@dataclass(frozen=True)
class Placeholders:
    """`form` shows how one is written, as in "{{name}}"; `names` are the parameters."""

    form: str
    names: Sequence[str]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches what looks like a name between the marks, so that `{{1, 2}, {3, 4}}` is left alone."""
        before, _, after = map(re.escape, self.form.partition(NAME))
        names = "|".join([*map(re.escape, self.names), r"[^\W\d][\w.-]*"])
        return re.compile(rf"{before} *({names}) *{after}")

    def written(self, name: str) -> str:
        return self.form.replace(NAME, name)

    def used(self, text: str, file: str | None = None) -> set[str]:
        """Return the parameters that the text of an argument or a `file` holds."""
        found = set()
        for match in self.pattern.finditer(text):
            if match[1] not in self.names:
                line = text.count("\n", 0, match.start()) + 1
                otherwise = 'Add it there, or if this is plain text, set `placeholder: "@name@"`.'
                raise InputError(
                    f"{f'{file}, line {line}: ' if file else ''}{match[0]} is not among `parameters`. "
                    + suggest(match[1], self.names, otherwise)
                )
            found.add(match[1])
        return found

    def fill(self, text: str, values: Mapping[str, float]) -> str:
        return self.pattern.sub(lambda match: numeral(values[match[1]]), text)


def numeral(value: float) -> str:
    """Return the shortest text that reads back as exactly `value`.

    It has an exponent only at extremes, since argparse takes -1e-05 for an option and YAML 1.1 for text.
    """
    if value == 0 or 1e-20 <= abs(value) < 1e20:
        return np.format_float_positional(value, trim="0")
    return np.format_float_scientific(value, trim="0")
