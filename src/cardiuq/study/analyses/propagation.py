"""Propagation: how uncertain the outputs are."""

from typing import Any

from cardiuq.study.analyses.forward import describe_gaps, forward_analysis


def _describe(summary: dict[str, Any]) -> str:
    if not summary["samples"]:
        return "Nothing was propagated, since the region is empty."
    done = "Propagated {samples:,} samples with {runs:,} runs, of which {failed:,} failed.".format(**summary)
    return done + describe_gaps(summary)


ANALYSIS = forward_analysis("propagation", ("propagation",), _describe)
