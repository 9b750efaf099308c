"""How far a study has come. Only small JSON files are read, so that the answer comes at once."""

from typing import Any

from cardiuq.store.json_files import read_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec

ENDINGS = {
    "converged": "The waves have converged.",
    "max_waves": "The waves stopped at max_waves. Raise it to go on.",
    "empty": "The region is empty.",
}


def describe_progress(layout: Layout) -> str:
    lines = [f"Study: {Spec.read(layout).study}"]
    for wave in layout.wave_folders():
        if layout.decision(wave).exists():
            lines.append(describe_wave(wave, read_json(layout.decision(wave))))
        else:
            simulated = layout.runs(layout.part(wave)).exists()
            lines.append(
                f"Wave {wave}: {'simulated, not yet decided' if simulated else 'not yet simulated'}."
            )
    if layout.summary.exists():
        lines.append(describe_ending(read_json(layout.summary)["history_matching"]))
    finished = layout.report.exists()
    lines.append(f"The report is {layout.report}" if finished else "Not finished: there is no report yet.")
    return "\n".join(lines)


def describe_wave(wave: int, decision: dict[str, Any]) -> str:
    return (
        f"Wave {wave}: {decision['runs']} runs, {decision['failed']} failed; "
        f"volume {decision['volume']:.3g} (standard error {decision['volume_se']:.2g})."
    )


def describe_ending(summary: dict[str, Any]) -> str:
    audit = summary["audit"]
    shares = [
        f"{name.replace('_', ' ')} {audit[name]:.1%}"
        for name in ("yield", "wrongly_excluded")
        if audit.get(name) is not None
    ]
    sentences = [ENDINGS[summary["stopped"]], summary.get("explanation")]
    sentences += [f"Audit: {', '.join(shares)}."] if shares else []
    return " ".join(filter(None, sentences))
