"""Sensitivity analysis: which inputs make the outputs uncertain."""

from typing import Any

from cardiuq.study.analyses.forward import describe_gaps, forward_analysis


def _describe(summary: dict[str, Any]) -> str:
    fixable = f" Could be fixed: {', '.join(summary['fixable'])}." if summary.get("fixable") else ""
    done = "Sensitivity from {runs:,} runs, of which {failed:,} failed.".format(**summary)
    return done + describe_gaps(summary) + fixable


ANALYSIS = forward_analysis("sensitivity", ("sensitivity",), _describe)
