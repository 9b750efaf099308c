"""Small real studies, run stage by stage in this process, and their reports."""

import json
from functools import cache

import pytest

from cardiuq.report.page import write_report
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import AUDIT
from cardiuq.store.results import open_results
from cardiuq.study import design, matching, simulation, status, traces
from cardiuq.study.plan import load_plan

UNIT = {"prior": "uniform", "low": 0, "high": 1}
FACTOR = {"prior": "loguniform", "low": 0.5, "high": 2}
SMALL = {"runs_per_wave": 40, "audit_runs": 80, "max_waves": 3, "samples": 2500}
MARKUP, MATHS = "x<script>alert(1)<", "y $x_ $\\frac{"
LONG = "a_long_name_for_a_protocol.calcium_transient_amplitude"


def observed(**pairs):
    return {name: {"value": value, "sd": sd} for name, (value, sd) in pairs.items()}


STUDIES = {
    # |x| lies between sqrt(0.85) and sqrt(1.15).
    "two parts": (
        {
            "parameters": {MARKUP: UNIT | {"low": -2, "high": 2}},
            "observations": observed(**{MATHS: (1, 0.05)}),
        },
        f"return {{{MATHS!r}: p[{MARKUP!r}] ** 2}}",
    ),
    "narrow": (
        {
            "parameters": {"a": UNIT | {"low": 1e8, "high": 2e8}, "b": FACTOR | {"low": 1e-9, "high": 1e-3}},
            "observations": observed(y=(1.4e8, 1e5)),
        },
        "return dict(y=p['a'])",
    ),
    # A sum of 1.8 needs a product of at least 0.8.
    "empty": (
        {
            "parameters": {"a": UNIT, "b": UNIT},
            "observations": observed(total=(1.8, 0.02), product=(0.1, 0.02), far=(50, 1), fine=(0.5, 0.2)),
        },
        "a, b = p.values(); return dict(total=a + b, product=a * b, far=b, fine=a)",
    ),
    "failing corner": (
        {
            "parameters": {"a": UNIT, "b": {"prior": "normal", "mean": 5.4, "sd": 0.3}, "c": UNIT},
            "observations": observed(y=(0.5, 0.1)),
            "outputs": ["y", "z"],
            "history_matching": SMALL | {"runs_per_wave": 100, "max_waves": 1},
        },
        "return dict(y=np.where((p['a'] > 0.6) & (p['b'] > 5.4), np.nan, p['a']), z=p['c'])",
    ),
    "all failed": (
        {"parameters": {"a": UNIT, "b": UNIT}, "observations": observed(y=(0, 1))},
        "return dict(y=p['a'] * np.nan)",
    ),
    "large": (
        {
            "parameters": {
                f"membrane_channel_conductance_{i}" if i % 7 == 0 else f"g{i}": FACTOR for i in range(30)
            },
            "observations": observed(**{f"{LONG}{i}": (0, 0.3 if i else 0.05) for i in range(12)}),
            "history_matching": SMALL | {"runs_per_wave": 60, "max_waves": 1},
        },
        f"x = np.log(list(p.values())); return {{'{LONG}' + str(i): x[i] for i in range(12)}}",
    ),
    "cell": (
        {
            "simulator": {
                "kind": "cell",
                "model": "luo_rudy1991",
                "protocols": {
                    "slow": {"cycle_length": 1000, "beats": 3},
                    "fast": {"cycle_length": 800, "beats": 3},
                },
            },
            "parameters": {"gK": FACTOR | {"scales": "ik.gK"}},
            "observations": observed(**{"slow.apd90": (310, 4)}),
        },
        "",
    ),
}


def run_study(folder, study, function=""):
    folder.mkdir(exist_ok=True)
    if function:
        (folder / "model.py").write_text(f"import numpy as np\ndef simulate(p):\n    {function}\n")
        study = {"simulator": {"kind": "python", "function": "model.py:simulate"}, **study}
    (folder / "study.yaml").write_text(json.dumps(study, ensure_ascii=False), encoding="utf-8")
    plan = load_plan(folder / "study.yaml", folder / "results")
    layout = plan.layout
    plan.spec.write(layout)
    design.design(layout)
    for wave in map(str, range(1, plan.spec.max_waves + 1)):
        simulation.collect(layout, layout.part(wave))
        matching.emulate(layout, wave)
        matching.decide(layout, wave)
        if (verdict := read_json(layout.decision(wave))["verdict"]) != "continue":
            break
    matching.design_audit(layout, wave)
    simulation.collect(layout, AUDIT)
    matching.project(layout, wave)
    matching.conclude(layout, wave)
    if verdict != "empty":
        design.draw_region(layout, wave)
    if plan.spec.has_voltage:
        traces.record_traces(layout, wave)
    status.summarise(layout)
    return open_results(layout.root)


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    """Return a function that gives a study's results, with its report written."""

    @cache
    def reported(name):
        study, function = STUDIES[name]
        results = run_study(tmp_path_factory.mktemp("report"), {"history_matching": SMALL, **study}, function)
        write_report(results)
        return results

    return reported


@pytest.fixture(params=STUDIES)
def any_results(request, reported):
    return reported(request.param)
