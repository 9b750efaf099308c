"""Protocols in order of the information that they are expected to give."""

import json

from cardiuq.calibrate.identify.design import OPTIMISED
from cardiuq.report.blocks import Block, Finding, Listing, Plot, Section, Table
from cardiuq.report.posterior_blocks import known, titled
from cardiuq.report.recording_blocks import trace_figure
from cardiuq.report.wording import percent
from cardiuq.store.results import Results


def build(results: Results) -> Section:
    analysis = results.protocol_design
    ranked, keys = analysis.summary["protocols"], analysis.summary[OPTIMISED]
    traces = {name: analysis.groups[f"trace.{name}"] for name in ranked}
    blocks: list[Block] = [
        f"The gain is the information that a protocol is expected to give, over {analysis.summary['draws']} "
        "draws from the prior that no protocol was designed for. Each nat shrinks the posterior's volume by "
        "a factor of e. It takes the model to be right, and linear across the posterior.",
        Table(
            "The protocols, best first.",
            ["Protocol", "Length (ms)", "Gain (nats)", "Standard error", "Best at"],
            [
                [
                    name,
                    known(each["length_ms"], 6),
                    known(each["gain"]),
                    known(each["gain_se"], 2),
                    f"{percent(each['best_in'])} of draws",
                ]
                for name, each in ranked.items()
            ],
        ),
        Table(
            "Each parameter's posterior sd as a share of its prior's: the median over the draws.",
            ["Parameter", *ranked],
            [
                [titled(results, name), *(known(each["sd_share"][name], 2) for each in ranked.values())]
                for name in results.space.names
            ],
        ),
        Plot("protocols", trace_figure(traces, "Draws from the prior"), "What each protocol would record."),
    ]
    if keys:
        text = "\n".join(f"{key}: {json.dumps(value)}" for key, value in keys.items())
        blocks.append(
            Listing("The optimised protocol, as keys for a study file", text.replace("}, ", "},\n  "))
        )
    best, found = next(iter(ranked.items()))
    gain = f"Its expected gain is {known(found['gain'])} nats."
    return Section("Protocol design", blocks, [Finding(f"The most informative protocol is {best}.", gain)])
