"""Every analysis with every kind of simulator: it finds the truth, or is refused with a reason."""

import json

import pandas as pd
import pytest

import cardiuq
from cardiuq.config.kinds import MODULES
from cardiuq.config.schema import ANALYSES
from cardiuq.study.analyses import find_stage
from cardiuq.study.driver import DriverRecord
from cardiuq.study.plan import load_plan

# The parameter is named as markup and as a formula, and must stay text all the way.
NAME = "=1+1<script>"
STEP = {"segments": [{"voltage": -80, "duration": 5}, {"voltage": 20, "duration": 200}], "dt": 5}
PROGRAM = ["awk", "-v", f"g={{{{{NAME}}}}}", 'BEGIN { printf "{\\"y\\": %.17g}", 2 * g }']
PROBES = {name: [2 + index, index % 3] for index, name in enumerate("abcde")}
KINDS = {
    "cell": (
        {"model": "corrado2016", "protocols": {"p": {"cycle_length": 600, "beats": 1}, "q": {"times": [5]}}},
        "membrane.tau_close",
        "p.apd90",
    ),
    "tissue": (
        {
            "model": "corrado2016",
            "geometry": {"box": [7, 2], "dx": 0.5},
            "diffusivity": 0.4,
            "probes": PROBES,
        },
        "tissue.diffusivity",
        "e.lat",
    ),
    "clamp": ({"model": "beattie2018", "protocols": {"p": STEP}}, "ikr.p9", "end"),
    "python": ({"function": "model.py:simulate"}, None, "y"),
    "command": ({"command": PROGRAM, "results": "stdout"}, None, "y"),
    "offline": ({}, None, "y"),
}
REFUSED = {
    "identifiability": (["tissue", "command", "offline"], "needs a cell, a clamp or a function"),
    "protocol_design": (["tissue", "python", "command", "offline"], "clamp"),
    "assimilation": (["offline"], "runs the simulator at every beat"),
    "activation_map": (set(MODULES) - {"tissue"}, "kind: tissue"),
    "ablation": (set(MODULES) - {"tissue"}, "kind: tissue"),
}


def sections(kind, output, value):
    """The observations are those of a factor of 1, to 2%."""
    sd, cells = 0.02 * abs(value), {output: [value * each for each in (0.97, 0.99, 1, 1.01, 1.03)]}
    few = {"runs_per_round": 16, "max_rounds": 1, "check_runs": 16}
    emulator = {"emulator": few} if kind in ("tissue", "command", "offline") else {}
    burst = {"burst": {"cycle_length": 400, "beats": 1}, "duration": 600}
    return {
        "history_matching": {"runs_per_wave": 16, "max_waves": 1, "audit_runs": 16, "samples": 2500},
        "calibration": {"method": "eki", "eki": {"members": 50}, "predictive_draws": 50, **emulator},
        "prediction": {"runs": 30, "numerical_runs": 0},
        "comparison": {"weights": "equal", "models": {"wide": {"parameters": {NAME: {"high": 1.4}}}}},
        "population": {"cells": cells, "match": "ranges", "size": 10, "candidates": 200, **emulator},
        "hierarchical": {"cells": cells, "sd": {output: sd}, "ess": 100, "rhat": 1.2, **emulator},
        "assimilation": {
            "beats": {output: [value]},
            "sd": {output: 20 * sd},
            "members": 200,
            "filter": "ensemble_kalman",
        },
        "identifiability": {"starts": 2, "truths": 0, "profiles": False},
        "protocol_design": {"sd": 0.01, "draws": 2},
        "propagation": {"samples": 32},
        "sensitivity": {"runs": 16, "emulator": "gp"},
        "activation_map": {},
        "ablation": {"runs": 10, "protocols": {"burst": burst}, "inputs": "prior"},
    }


def write(folder, kind, analyses=None):
    simulator, constant, output = KINDS[kind]
    entry = {"prior": "uniform", "low": 0.7, "high": 1.3} | ({"scales": constant} if constant else {})
    outputs = [f"{probe}.lat" for probe in PROBES] if kind == "tissue" else [output]
    content = {"simulator": {"kind": kind, **simulator}, "parameters": {NAME: entry}, "outputs": outputs}
    (folder / "model.py").write_text(f"def simulate(x):\n    return {{'y': 2 * x[{NAME!r}]}}\n")
    (path := folder / "study.yaml").write_text(json.dumps(content))
    seen = cardiuq.load_study(path).simulate({NAME: [1]}) if constant else pd.DataFrame({"y": [2]})
    content["observations"] = {
        each: {"value": seen[each].item(), "sd": 0.02 * abs(seen[each].item())} for each in outputs
    }
    every = sections(kind, output, seen[output].item())
    assert set(every) == set(ANALYSES)
    path.write_text(json.dumps(content | {name: every[name] for name in analyses}))
    return path


def run(path):
    """Do the workflow's jobs in this process, and the part of whoever runs an offline simulator."""
    plan = load_plan(path, path.parent / "out")
    plan.begin(DriverRecord(1))
    layout = plan.layout

    def stage(name, *arguments):
        try:
            find_stage(name)(layout, *arguments)
        except cardiuq.InputError:
            [design] = [
                each
                for each in layout.root.glob("exchange/*/design.csv")
                if len(list(each.parent.iterdir())) == 1
            ]
            points = pd.read_csv(design)
            points.assign(y=2 * points[f"'{NAME}"]).to_csv(design.with_name("results.csv"), index=False)
            find_stage(name)(layout, *arguments)

    waves = [
        "design",
        "collect waves/01",
        "emulate 1",
        "decide 1",
        "design_audit 1",
        "collect audit",
        "conclude 1",
    ]
    for line in [*waves, "draw_region 1", "project 1", *["record_traces 1"] * plan.spec.has_voltage]:
        stage(*line.split())
    parts = {layout.runs(part): part for part in plan.spec.parts}
    for step in plan.spec.steps:
        for file in (layout.root / each for each in step.inputs):
            if file in parts and not file.exists():
                stage("collect", parts[file])
        stage(step.stage, *step.arguments)
    stage("summarise")
    stage("report")
    return cardiuq.open_results(layout.root)


@pytest.mark.parametrize(
    ("analysis", "kind"), [(name, kind) for name, (kinds, _) in REFUSED.items() for kind in sorted(kinds)]
)
def test_what_cannot_be_done_is_refused_with_a_reason(tmp_path, analysis, kind):
    with pytest.raises(cardiuq.InputError, match=f"{analysis}.*{REFUSED[analysis][1]}"):
        cardiuq.load_study(write(tmp_path, kind, [analysis]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODULES)
def test_all_the_rest_runs_and_finds_the_truth(tmp_path, kind):
    analyses = [name for name in ANALYSES if kind not in REFUSED.get(name, [()])[0]]
    results = run(write(tmp_path, kind, analyses))
    assert set(analyses) <= set(results.summary)
    for draws in (results.nroy, results.posterior, results.population.groups["population"]):
        assert draws[NAME].median() == pytest.approx(1, abs=0.02 + draws[NAME].std().item())
        assert draws[NAME].std() < 0.12  # That of the prior is 0.17.
    assert results.sensitivity.dataset["total"].values == pytest.approx(1, abs=0.02)
    page = results.layout.report.read_text()
    assert "<script>" not in page
    assert "=1+1&lt;script&gt;" in page
