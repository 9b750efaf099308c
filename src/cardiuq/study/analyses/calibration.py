"""Calibration: which parameters the observations favour."""

from typing import Any

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis


def _headline(summary: dict[str, Any]) -> str:
    text = f"Calibrated by {summary['method']}, with {summary['runs']:,} runs"
    if emulator := summary.get("emulator"):
        text += f" of emulators and {emulator['runs']:,} of the simulator"
    if summary["converged"] and (chains := summary.get("mcmc")):
        text += (
            f". The chains converged: R-hat {chains['rhat']:.3f}, effective sample size {chains['ess']:,.0f}"
        )
    return text + "."


ANALYSIS = drawing_analysis(
    "calibration",
    "calibration",
    ("calibrate", "design_cheap_level"),
    own_files("calibration", "posterior.nc"),
    _headline,
)
