"""Numbers and lists as they read in a sentence."""

import math
from collections.abc import Sequence

_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_NO_UNIT = {"", "1", "dimensionless"}
TIMES = "\N{MULTIPLICATION SIGN}"
NONE = "\N{EN DASH}"


def number(value: float, digits: int = 3, *, like: Sequence[float] = ()) -> str:
    """Write `value` to `digits` significant figures, without trailing zeros. Whole digits are all kept.

    With `like`, a range, it has figures enough to be placed within that range.
    """
    if like:
        digits = digits_for(value, (max(like) - min(like)) / 10, digits)
    if not math.isfinite(value):
        return NONE if math.isnan(value) else "∞" if value > 0 else "\N{MINUS SIGN}∞"
    mantissa, _, power = f"{abs(value):.{digits - 1}e}".partition("e")
    if -4 <= int(power) < 6:
        text = _without_zeros(f"{abs(value):.{max(digits - 1 - int(power), 0)}f}")
    else:
        text = f"{_without_zeros(mantissa)}{TIMES}10{str(int(power)).translate(_SUPERSCRIPT)}"
        text = text.removeprefix(f"1{TIMES}")
    return "\N{MINUS SIGN}" * bool(value < 0) + text


def _without_zeros(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text


def digits_for(size: float, step: float, least: int = 3) -> int:
    """Return the significant figures with which a number of this `size` shows a change of `step`."""
    if not (0 < step < math.inf and 0 < abs(size) < math.inf):
        return least
    return min(max(least, math.floor(math.log10(abs(size))) - math.floor(math.log10(step)) + 1), 15)


def span(low: float, high: float) -> str:
    """Write a range, with figures enough to show its width."""
    return " to ".join(number(end, like=(low, high)) for end in (low, high))


def against_band(value: float, centre: float, tolerance: float, unit: str) -> str:
    """Write a value beside the band that it should lie in."""
    band = (centre - tolerance, centre + tolerance)
    return f"{with_unit(number(value, like=band), unit)}, against {span(*band)}"


def percent(share: float) -> str:
    """Write a share, never rounded to 0% or 100% unless it is exactly that."""
    if math.isnan(share):
        return NONE
    digits = digits_for(share, 1 - share, least=2) if 0.9 < share < 1 else 2
    return f"{number(100 * share, digits)}%"


def share_of_prior(volume: float, error: float) -> str:
    """Write a volume and its standard error: as a percentage, or a plain fraction once that is tiny."""
    scale, sign = (100, "%") if volume >= 1e-4 or volume == 0 else (1, "")
    value = number(scale * volume, digits_for(volume, error, least=2))
    return f"{value}{sign} ± {number(scale * error, 1)}{sign}" if error > 0 else value + sign


def count(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], *, most: int = 12, last: str = "and") -> str:
    """Write "a, b and c", cut short past `most` items."""
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def with_unit(text: str, unit: str) -> str:
    return text if unit in _NO_UNIT else text + unit if unit == TIMES else f"{text} {unit}"


def label(name: str, unit: str) -> str:
    """Write an axis label or a column heading."""
    return name if unit in _NO_UNIT else f"{name} ({unit})"
