"""Comparison of models on the same data."""

from typing import Any

from cardiuq.study.analyses.posterior import drawing_analysis

NAME = "comparison"


def _headline(summary: dict[str, Any]) -> str:
    weights = {name: each["weight"][summary["weights"]] for name, each in summary["models"].items()}
    if None in weights.values():
        return f"Compared {', '.join(weights)}."
    listing = ", ".join(f"{name} {weight:.2g}" for name, weight in weights.items())
    return f"Weights ({summary['weights']}): {listing}."


ANALYSIS = drawing_analysis(
    NAME,
    NAME,
    ("calibrate_rival", "compare"),
    {
        "rival_posteriors": lambda layout: [layout.root / NAME / "posteriors"],
        "rival_predictions": lambda layout: [layout.root / NAME / "predictions"],
        NAME: lambda layout: [layout.summary_of(NAME), layout.result(NAME)],
    },
    _headline,
)
