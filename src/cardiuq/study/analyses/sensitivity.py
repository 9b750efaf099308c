"""Sensitivity analysis: which inputs make the outputs uncertain."""

from typing import Any

from cardiuq.study.analyses.forward import forward_analysis


def _describe(summary: dict[str, Any]) -> str:
    fixable = f" Could be fixed: {', '.join(summary['fixable'])}." if summary.get("fixable") else ""
    return f"Sensitivity from {summary['runs']:,} runs, of which {summary['failed']:,} failed.{fixable}"


ANALYSIS = forward_analysis("sensitivity", ("sensitivity",), _describe)
