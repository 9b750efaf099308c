"""Reading the results of history matching. Nothing here loads an emulator."""

import math
from collections.abc import Sequence
from typing import Any

lazy import xarray as xr

from cardiuq.calibrate.settings import HistoryMatchingSettings
lazy from cardiuq.core.arrays import FloatArray


def stop_reason(survey: xr.Dataset, settings: HistoryMatchingSettings) -> str | None:
    """Return "converged", "empty" or "max_waves" if the surveyed wave is the last, and otherwise None."""
    verdict = str(survey["verdict"].item())
    if verdict != "continue":
        return verdict
    return "max_waves" if int(survey["wave"]) >= settings.max_waves else None


def region_draws(survey: xr.Dataset, settings: HistoryMatchingSettings) -> FloatArray:
    """Return the draws from the region, (n_samples, n_parameters). An empty region has none."""
    inside = (survey["implausibility"].values <= settings.threshold) & (float(survey["volume"]) > 0)
    return survey["point"].values[inside]


def summarise(
    surveys: Sequence[xr.Dataset], audit: xr.Dataset, settings: HistoryMatchingSettings
) -> dict[str, Any]:
    """Return the `history_matching` entry of `summary.json`. A figure that is undefined is None.

    An empty region adds `conflicts`, a list of lists of outputs, and their `explanation`.
    """
    by_wave = ("runs", "failed", "accepted", "volume", "volume_se", "expected_yield")
    audited = ("yield", "yield_se", "yield_low", "yield_high", "wrongly_excluded", "wrongly_excluded_se")
    strata = {
        str(name): _figures(audit.sel(stratum=name), ("volume", "runs", "failed", "accepted"))
        for name in audit["stratum"].values
    }
    last = surveys[-1]
    summary = {
        "stopped": stop_reason(last, settings),
        "waves": [_figures(survey, by_wave) for survey in surveys],
        "audit": {**_figures(audit, audited), "strata": strata},
    }
    if "conflict" in last:
        group, outputs = last["conflict"].values, last["output"].values
        summary["conflicts"] = [outputs[group == number].tolist() for number in range(1, group.max() + 1)]
        summary["explanation"] = last["explanation"].item()
    return summary


def _figures(dataset: xr.Dataset, names: Sequence[str]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value := dataset[name].item()) else None for name in names}
