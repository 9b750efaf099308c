"""Propagation and sensitivity analysis, from the study file to the results folder."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import cardiuq
from cardiuq.report.page import builders
from cardiuq.study.analyses import find_stage
from cardiuq.study.driver import DriverRecord
from cardiuq.study.plan import load_plan

MODEL = """\
import numpy as np

def simulate(x):
    a, b = x["a"], x["b"]
    with open("calls.txt", "a") as calls:
        calls.write("".join(f"{value}\\n" for value in a))
    return {"y": a + 2 * b + 0 * x["idle"], "capped": np.where(a > 1, np.nan, a)}
"""
STUDY = """\
simulator: {kind: python, function: model.py:simulate, batches: 1, units: {y: ms}}
parameters:
  a: {prior: normal, mean: 0, sd: 1}
  b: {prior: normal, mean: 1, sd: 1}
  idle: {prior: uniform, low: 0, high: 1}
outputs: [y]
"""
ONE_INPUT = "parameters: {a: {prior: uniform, low: 0.1, high: 1}}\noutputs: [y]\n"
# A pulse lifts V, which then decays at the rate g / 50.
LEAK = """[[model]]\nc.V = -80\n[c]\nt = 0 bind time\npace = 0 bind pace\ng = 1
dot(V) = 200 * pace - g * (V + 80) / 50\n[[protocol]]\n1 0 0.5 1000 0\n"""
DRUG = """\
simulator:
  model: leak.mmt
  protocols:
    control: {cycle_length: 1000, beats: 1}
    low: {cycle_length: 1000, beats: 1, drug: {concentration: 10, blocks: &drug {c.g: {ic50: half}}}}
    high: {cycle_length: 1000, beats: 1, drug: {concentration: 30, blocks: *drug}}
parameters:
  half: {}
outputs: [control.width90, low.width90, high.width90]
propagation: {inputs: {table: draws.csv}, relative_to: control}
"""


def write(project, sections, study=STUDY):
    (project.folder / "model.py").write_text(MODEL)
    (project.folder / "study.yaml").write_text(study + sections)


def advance(project, out=None):
    """Do in this process the jobs whose files are missing. Return their stages, and the results."""
    plan, done = load_plan(project.folder / "study.yaml", out or project.results), []
    layout, spec = plan.layout, plan.spec
    plan.prepare()
    plan.begin(DriverRecord(1))
    try:
        for scope in spec.keys:
            plan.stamp(scope).touch()
        for step in spec.steps:
            for part in spec.parts:
                if layout.design(part).exists() and not layout.runs(part).exists():
                    find_stage("collect")(layout, part)
            if not all((layout.root / path).exists() for path in step.outputs):
                find_stage(step.stage)(layout, *step.arguments)
                done.append(step.stage)
    finally:
        plan._driver.lock.close()
    find_stage("summarise")(layout)
    return done, cardiuq.open_results(layout.root)


def told(results):
    """Return the report's findings, paragraphs and table cells as one text, and the names of its plots."""
    sections = [section for build in builders(results) if (section := build(results))]
    blocks = [block for section in sections for block in section.blocks]
    findings = [f"{each.lead} {each.text}" for section in sections for each in section.findings]
    cells = [cell for block in blocks for row in getattr(block, "rows", ()) for cell in row]
    text = " ".join([*findings, *cells, *(block for block in blocks if isinstance(block, str))])
    return text, {block.name for block in blocks if hasattr(block, "figure")}


def test_the_workflow_carries_a_region_forward_and_then_has_nothing_to_do(finished):
    waves = finished.times("waves/**/*")
    with (finished.folder / "study.yaml").open("a") as file:
        file.write("propagation: {inputs: region, samples: 40, outputs: [twice_a]}\n")
    finished.run("--cores", "1")
    samples, region = finished.load("propagation.nc"), finished.load("nroy.nc")
    assert samples.sizes == {"sample": 40}
    assert set(zip(samples.a.values, samples.b.values, strict=True)) <= set(
        zip(region.a.values, region.b.values, strict=True)
    )
    assert_array_equal(samples["twice_a"], 2 * samples["a"])
    assert (len(finished.calls), finished.times("waves/**/*")) == (40, waves)
    assert list(json.loads((finished.results / "summary.json").read_text())) == [
        "history_matching",
        "propagation",
    ]
    assert "40 draws from the region" in (finished.results / "report.html").read_text()
    before = finished.times()
    assert "Nothing to be done" in finished.run().stdout
    assert finished.times() == before


def test_correlated_normal_inputs_give_the_normal_output_that_they_should(project):
    write(project, "correlations: [{between: [a, b], value: 0.5}]\n")
    project.edit(
        "study.yaml", "outputs", "propagation: {samples: 2048, events: {up: {output: y, above: 4}}}\noutputs"
    )
    found = advance(project)[1].propagation
    y, sd = found.summary["outputs"]["y"], np.sqrt(1 + 4 + 2 * 2 * 0.5)
    # Independent inputs would give an sd of 2.24, against 2.65.
    assert_allclose([y["mean"], y["sd"]], [2, sd], atol=0.03)
    low, high = found.summary["events"]["up"]["interval"]
    assert low < norm.sf(4, 2, sd) < high < low + 0.03
    assert found.dataset["y"].attrs["units"] == "ms"
    in_memory = cardiuq.load_study(project.folder / "study.yaml").propagate()
    assert in_memory.summary == found.summary


def test_an_edit_redoes_only_its_own_analysis_and_repeats_no_run(project, command):
    write(project, "propagation: {samples: 64}\nsensitivity: {runs: 30, emulator: pce}\n")
    _, results = advance(project)
    indices = project.load("sensitivity.nc")
    for name in ("first_order", "total"):
        assert indices[name].dims == ("output", "parameter")
        assert_allclose(indices[name], [[0.2, 0.8, 0]], atol=1e-6)
    assert "idle could be fixed" in told(results)[0]
    assert "Sensitivity: 30 of 30 runs done" in command("status", project.results)
    assert "Sensitivity takes 30 runs" in command("check", project.folder / "study.yaml")
    (project.folder / "calls.txt").unlink()

    project.edit("study.yaml", "outputs:", "# A comment.\noutputs:")
    assert advance(project)[0] == []
    project.edit("study.yaml", "samples: 64", "samples: 128, quantiles: [0.1]")
    assert advance(project)[0] == ["design_propagation", "analyse_propagation"]
    assert len(project.calls) == 64

    project.edit("study.yaml", "emulator: pce", "emulator: auto")
    done, results = advance(project)
    assert (done, len(project.calls)) == (["design_sensitivity", "analyse_sensitivity"], 64)
    assert np.isfinite(results.sensitivity.emulators["candidate_score"]).all()

    whole = project.load("propagation.nc")
    (project.results / "propagation.nc").write_bytes((project.results / "propagation.nc").read_bytes()[:999])
    assert advance(project)[0] == ["analyse_propagation"]
    xr.testing.assert_identical(project.load("propagation.nc"), whole)

    project.edit("study.yaml", "sensitivity:", "# sensitivity:")
    project.edit("model.py", "2 * b", "3 * b")
    _, results = advance(project)
    assert list(results.summary) == ["propagation"]
    assert not (project.results / "sensitivity.nc").exists()
    assert_allclose(project.load("propagation.nc")["y"], whole["a"] + 3 * whole["b"])


def test_a_table_is_propagated_row_by_row_and_an_edit_to_it_is_noticed(project):
    write(project, "propagation: {inputs: {table: draws.csv}, from_prior: [idle]}\n")
    table = project.folder / "draws.csv"
    table.write_text("note,b,a\nx,1,5\ny,2,6\nz,3,7\n")
    assert advance(project)[1].propagation.dataset["y"].values.tolist() == [7, 10, 13]
    project.edit("draws.csv", "z,3,7", "z,3,8")
    assert advance(project)[1].propagation.dataset["y"].values.tolist() == [7, 10, 14]
    assert project.calls == [5, 6, 7, 8]
    study = cardiuq.load_study(project.folder / "study.yaml")
    for inputs in (pd.read_csv(table), {"table": table}):
        assert study.propagate(inputs=inputs).dataset["y"].values.tolist() == [7, 10, 14]


def test_another_studys_region_brings_its_parameters_but_a_study_cannot_read_its_own(finished, tmp_path):
    simulator = "simulator: {kind: python, function: model.py:simulate}\n"
    section = "propagation: {inputs: {results: results/study}, samples: 8}\n"
    (finished.folder / "study.yaml").write_text(simulator + section)
    samples = advance(finished, tmp_path / "other")[1].propagation.dataset
    assert np.isin(samples["b"], finished.load("nroy.nc")["b"]).all()
    with pytest.raises(cardiuq.InputError, match=r"line 2, propagation\.inputs: This study itself writes"):
        advance(finished)


def test_a_posterior_is_carried_forward(project):
    sections = "observations: {y: {value: 7, sd: 1}}\ncalibration: {method: eki}\n"
    write(project, sections + "propagation: {inputs: posterior}\n")
    y = advance(project)[1].propagation.summary["outputs"]["y"]
    # The prior of y has mean 2 and variance 5, and the observation variance 1.
    assert_allclose([y["mean"], y["sd"]], [2 + 5 * 5 / 6, np.sqrt(5 / 6)], atol=0.15)


def test_failures_are_counted_bound_an_event_and_can_be_outputs(project):
    events = "events: {up: {output: capped, above: 0}}"
    write(project, f"propagation: {{samples: 1024, outputs: [y, capped], failure_outputs: true, {events}}}\n")
    _, results = advance(project)
    figures, lost = results.propagation.statistics, norm.sf(1)
    assert_allclose(figures["failed"].sel(output=["y", "capped"]), [0, lost], atol=0.01)
    assert_allclose(figures["event_probability"].sel(event=["is_failed", "is_not_finite"]), lost, atol=0.01)
    up = figures.sel(event="up")
    assert_allclose([up["event_least"], up["event_most"]], [0.5 - lost, 0.5], atol=0.01)
    text, plots = told(results)
    assert "Some propagated runs failed" in text
    assert "propagation_failures" in plots


def test_morris_screening_finds_the_slopes_and_the_idle_input(project):
    uniform = "{prior: uniform, low: 0, high: 3}"
    write(project, f"sensitivity: {{method: morris, runs: 40, parameters: {{a: {uniform}, b: {uniform}}}}}\n")
    _, results = advance(project)
    assert_allclose(results.sensitivity.dataset["mu_star"], [[3, 6, 0]], atol=1e-9)
    assert "idle could be fixed" in told(results)[0]


def test_a_drugs_samples_give_its_prolongation_and_bands_on_the_action_potential(project):
    write(project, "", DRUG)
    (project.folder / "leak.mmt").write_text(LEAK)
    half = np.linspace(20, 60, 9)
    pd.DataFrame({"half": half}).to_csv(project.folder / "draws.csv", index=False)
    _, results = advance(project)
    found = results.propagation
    # Block divides the rate by 1 + dose / half, and so lengthens the decay to a tenth.
    assert_allclose(found.dataset["high.width90_change"], 50 * np.log(10) * 30 / half, atol=0.05)
    median = found.traces["high.voltage"]["quantile"].sel(probability=0.5, time_ms=100)
    assert median.item() == pytest.approx(-80 + 100 * np.exp(-99.75 / 50 * 40 / 70), abs=0.02)
    assert median.attrs["units"] == "mV"
    text, plots = told(results)
    assert "the IC50 of c.g in low and high" in text
    assert {"dose_response", "trace_bands"} <= plots


def test_a_simulator_run_elsewhere_is_asked_for_its_runs_and_an_edit_to_them_is_noticed(project):
    write(project, "propagation: {samples: 4}\n", f"simulator: {{kind: offline}}\n{ONE_INPUT}")
    with pytest.raises(cardiuq.InputError, match="The propagation is waiting for your simulator") as request:
        advance(project)
    design, answer = re.findall(r"^  (/.*\.csv)$", str(request.value), re.MULTILINE)
    for gain in (3, 4):
        pd.read_csv(design).assign(y=lambda runs, gain=gain: gain * runs["a"]).to_csv(answer, index=False)
        samples = advance(project)[1].propagation.dataset
        assert_allclose(samples["y"], gain * samples["a"])


def test_pruning_keeps_the_folders_of_a_programs_present_failures_only(project, command):
    program = json.dumps(["sh", "-c", "case $0 in 0.[0-4]*) exit 1;; esac; printf '{\"y\": %s}' $0", "{{a}}"])
    simulator = f"simulator: {{kind: command, command: {program}, results: stdout}}\n"
    write(project, "propagation: {samples: 16}\n", simulator + ONE_INPUT)
    advance(project)
    earlier = set(project.results.glob("failed_runs/*/*"))
    project.edit("study.yaml", "outputs", "seed: 2\noutputs")
    samples = advance(project)[1].propagation.dataset
    assert_allclose(samples["y"], samples["a"].where(samples["a"] >= 0.5))
    present = set(project.results.glob("failed_runs/*/*")) - earlier
    (project.results / "report.html").write_text("</html>")
    command("prune", project.results)
    assert earlier
    assert set(project.results.glob("failed_runs/*/*")) == present != set()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("propagation: {inputs: region}", r"propagation\.inputs: This study has no region"),
        ("propagation: {inputs: {table: seen.csv}}", r"propagation\.inputs: .*has no draws of 'a'"),
        ("propagation: {events: {e: {output: yy, above: 1}}}", r"events\.e\.output: .*Did you mean 'y'"),
        ("propagation: {relative_to: control}", r"propagation\.relative_to: No output can be compared"),
        ("propagation: {parameters: {a: {sd: -1}}}", r"propagation\.parameters\.a"),
        ("sensitivity: {runs: 6}", r"sensitivity\.runs: .*at least"),
        ("sensitivity: {inputs: region}", r"sensitivity\.inputs: .*depend on each other"),
        ("sensitivity: {}\ncorrelations: [{between: [a, b], value: 0.5}]", "sensitivity: .*correlated"),
    ],
)
def test_a_mistake_is_located_before_anything_runs(project, section, message):
    write(project, section + "\n")
    with pytest.raises(cardiuq.InputError, match=f"line 7, .*{message}"):
        cardiuq.load_study(project.folder / "study.yaml")
    assert not project.calls


def test_gks_gives_the_durations_of_the_published_model():
    # The CellML file, solved by CVODES at 1e-9: beat 20, between the crossings of 90% repolarisation.
    runs = cardiuq.load_study("gks").simulate()
    durations = [runs[f"{name}.width90"].item() for name in ("published", "raised", "lowered")]
    assert_allclose(durations, [305.9, 292.2, 322.7], atol=0.3)
