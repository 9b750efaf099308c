"""The probability of sustained re-entry under each ablation plan."""

from typing import Any

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis


def _headline(summary: dict[str, Any]) -> str:
    shares = [f"{name} {each['low']:.0%} to {each['high']:.0%}" for name, each in summary["plans"].items()]
    return f"The probability of sustained re-entry, by plan: {'; '.join(shares)}."


ANALYSIS = drawing_analysis(
    "ablation",
    "ablation",
    ("design_ablation", "compare_plans"),
    own_files("ablation", "ablation.nc"),
    _headline,
)
