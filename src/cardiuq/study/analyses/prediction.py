"""Prediction from the posterior, and its validation."""

from typing import Any

from cardiuq.study.analyses import own_files
from cardiuq.study.analyses.posterior import drawing_analysis


def _headline(summary: dict[str, Any]) -> str:
    text = f"Predicted {len(summary['outputs'])} outputs from {summary['draws']:,} draws."
    if checked := summary["validation"]:
        text += (
            f" The {summary['level']:.0%} intervals hold {checked['coverage']:.0%} of the validation data."
        )
    return text


ANALYSIS = drawing_analysis(
    "prediction",
    "prediction",
    ("design_prediction", "predict"),
    own_files("prediction", "prediction.nc"),
    _headline,
)
