"""The stages of history matching. Each reads files, calls `cardiuq.calibrate` and writes files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cardiuq.calibrate.audit import audit_design, audit_scores
from cardiuq.calibrate.designs import next_design
from cardiuq.calibrate.fitting import fit_wave
from cardiuq.calibrate.history_match import HistoryMatch, history_match
from cardiuq.calibrate.projections import pair_projections
from cardiuq.calibrate.summary import summarise
from cardiuq.calibrate.survey import survey_region
from cardiuq.config.document import locating
from cardiuq.config.observations import observations_of
from cardiuq.core.errors import InputError
from cardiuq.store.json_files import write_json
from cardiuq.store.layout import AUDIT, Layout
from cardiuq.store.netcdf import read_dataset, write_dataset
from cardiuq.store.results import Results, WaveResults
from cardiuq.store.spec import Spec
from cardiuq.study.analyses.history_matching import NAME, describe_ending, describe_wave
from cardiuq.study.loops import Served
from cardiuq.study.study import Study
from cardiuq.study.tally import write_design


def in_memory(study: Study, changes: Mapping[str, Any], cores: int | None) -> HistoryMatch:
    settings = study.with_section(NAME, changes).settings
    observations = observations_of(settings.observations)
    assert observations is not None
    with locating(study.path):
        if settings.first_wave is not None:
            raise InputError("Only the workflow imports runs. Use `cardiuq run`.", key=("first_wave",))
        simulator: Any = Served.on_cores(study, cores)
        return history_match(
            simulator, study.space, observations, settings.history_matching, seed=settings.seed
        )


def emulate(layout: Layout, wave: str) -> None:
    results, waves = _up_to(layout, wave)
    fitted = fit_wave(results.region_after(len(waves) - 1), [each.runs for each in waves], results.seed)
    write_dataset(layout.emulators(wave), fitted.to_dataset())


def decide(layout: Layout, wave: str) -> None:
    """Sample the region and propose the next design. `max_waves` plays no part, so it can be raised."""
    results, waves = _up_to(layout, wave)
    region, runs = results.region_after(len(waves)), [each.runs for each in waves]
    survey = survey_region(region, runs, waves[-2].survey if len(waves) > 1 else None, results.seed)
    decision = {name: survey[name].item() for name in ("verdict", "runs", "failed", "volume", "volume_se")}
    going_on = decision["verdict"] == "continue"
    points = next_design(region, survey, runs) if going_on else np.empty((0, len(results.space)))
    write_dataset(layout.region(wave), survey)
    write_design(layout.next_design(wave), results.space.names, points)
    write_json(layout.decision(wave), decision)
    print(describe_wave(len(waves), decision))


def design_audit(layout: Layout, last_wave: str) -> None:
    results, waves = _up_to(layout, last_wave)
    region = results.region_after(len(waves))
    write_dataset(layout.design(AUDIT), audit_design(region, waves[-1].survey, results.seed))


def project(layout: Layout, last_wave: str) -> None:
    results, waves = _up_to(layout, last_wave)
    region = results.region_after(len(waves))
    write_dataset(layout.projections, pair_projections(region, waves[-1].survey, results.seed))


def conclude(layout: Layout, last_wave: str) -> None:
    """Score the audit, and write the summary."""
    results, waves = _up_to(layout, last_wave)
    design = read_dataset(layout.design(AUDIT))
    region = results.region_after(len(waves))
    audit = audit_scores(region, design, results.audit_runs)
    summary = summarise([wave.survey for wave in waves], audit, results.matching)
    if results.spec.has_voltage:
        summary["baseline_implausibility"] = region.implausibility(np.array([results.spec.baseline])).item()
    write_dataset(layout.audit, audit)
    write_json(layout.summary_of(NAME), summary)
    print(describe_ending(summary))


def _up_to(layout: Layout, wave: str) -> tuple[Results, list[WaveResults]]:
    results = Results(layout, Spec.read(layout))
    return results, results.first_waves(int(wave))
