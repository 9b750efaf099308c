"""The region's volume by wave, and why the waves stopped."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cardiuq.report import drawing
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.drawing import Scale
from cardiuq.report.study_facts import matching_summary
from cardiuq.report.wording import NONE, count, percent, share_of_prior
from cardiuq.store.results import Results


def build(results: Results) -> Section:
    waves = matching_summary(results)["waves"]
    blocks: list[Block] = [_table(waves)]
    if waves[0]["volume"] > 0:
        caption = (
            "The share of the prior that remains after each wave. Bars are two standard errors of sampling."
        )
        if waves[-1]["volume"] == 0:
            caption += f" Nothing remained after wave {len(waves)}."
        blocks.insert(0, Plot("volume", _figure([wave for wave in waves if wave["volume"] > 0]), caption))
    findings = [_ending(results)]
    if results.nroy is not None and float(results.waves[-1].survey["renewal"]) < 1:
        text = (
            "The sampler moved slowly through the region, so the ranges and the volume are less sure than "
            "they look. Repeat the study with another seed, and compare."
        )
        findings.append(Finding("The draws are poorly mixed.", text, caution=True))
    return Section("Waves", blocks, findings)


def _ending(results: Results) -> Finding:
    summary = matching_summary(results)
    waves, last = summary["waves"], summary["waves"][-1]
    effort = f"{count(len(waves), 'wave')} ({count(sum(wave['runs'] for wave in waves), 'run')})"
    if summary["stopped"] == "empty":
        return Finding(f"The study stopped after {effort},", "because nothing was left to search.")
    kept = min(last["volume"] / (waves[-2]["volume"] if len(waves) > 1 else 1), 1)
    text = f"The last wave kept {percent(kept)} of what it was given"
    if last["expected_yield"] is None:
        text += "."
    else:
        text += f", and the emulators expect {percent(last['expected_yield'])} of what remains to match."
    if summary["stopped"] == "converged":
        return Finding(f"The study converged after {effort}.", text)
    return Finding(
        "The study did not converge.",
        f"It reached its limit of {effort}. {text} The region may be larger than the data allow: raise "
        "max_waves and run it again, which reuses these waves.",
        caution=True,
    )


def _table(waves: Sequence[Mapping[str, Any]]) -> Table:
    return Table(
        "A run matches if the simulator's own outputs are within the threshold. ± is one standard error.",
        ["Wave", "Runs", "Failed", "Matched", "Prior remaining", "Of that, expected to match"],
        [
            [
                str(number),
                *(f"{wave[key]:,}" for key in ("runs", "failed", "accepted")),
                share_of_prior(wave["volume"], wave["volume_se"]),
                NONE if wave["expected_yield"] is None else percent(wave["expected_yield"]),
            ]
            for number, wave in enumerate(waves, start=1)
        ],
    )


def _figure(waves: Sequence[Mapping[str, Any]]) -> Figure:
    volume, error = np.array([(1, 0), *((wave["volume"], 2 * wave["volume_se"]) for wave in waves)], float).T
    scale = Scale.around([1, 0.5, *np.maximum(volume - error, volume / 4)], log=True, margin=0.07)
    figure, (axes,) = drawing.panels(1, 1, (4.8, 2.4), left=scale.label_width(6) + 0.4, top=0.1)
    axes.errorbar(
        np.arange(len(volume)), volume, error, marker="o", markersize=3, capsize=3, color=drawing.BLUE
    )
    ticks = range(0, len(volume), len(volume) // 12 + 1)
    axes.set_xticks(ticks, [str(tick or "Prior") for tick in ticks])
    axes.set(xlabel="Wave")
    scale.apply(axes, "y", 6, label="Fraction of the prior")
    return figure
