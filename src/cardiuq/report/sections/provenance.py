"""What is needed to run the study again."""

import json
from pathlib import Path

from cardiuq.report.blocks import Listing, Section, Table
from cardiuq.report.wording import label
from cardiuq.store.results import Results


def build(results: Results) -> Section:
    spec = results.spec
    simulator = spec.settings["simulator"]
    rows = [
        ["Study file", Path(spec.study).name],
        ["Simulator", label(simulator["kind"], simulator_name(results))],
        ["Simulator's digest", spec.fingerprint[:16]],
        ["Seed", str(results.seed)],
        ["Software", ", ".join(f"{name} {version}" for name, version in spec.software.items())],
    ]
    settings = json.dumps(spec.settings, indent=2, ensure_ascii=False)
    return Section(
        "Provenance",
        [
            Table("With the same software and kind of processor, the seed decides every result.", [], rows),
            Listing("The study as it was run, with every default filled in", settings),
        ],
    )


def simulator_name(results: Results) -> str:
    """Return the model or function, without the folders above it."""
    simulator = results.spec.settings["simulator"]
    named = simulator.get("model") or simulator.get("function")
    return Path(named).name if named else "an external simulator"
