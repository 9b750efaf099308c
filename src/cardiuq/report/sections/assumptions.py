"""What the study was told: observations, discrepancies, priors and the rule for a match."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.report.blocks import Block, Section, Table
from cardiuq.report.study_facts import bands, unit_of
from cardiuq.report.wording import NONE, label, listed, number, span
from cardiuq.store.results import Results

_VERBS = {"scales": "multiplies", "sets": "replaces"}
_USING_PRIORS = {"history_matching", "calibration", "identifiability", "protocol_design"}


def build(results: Results) -> Section:
    blocks = _observations(results) if "history_matching" in results.spec.analyses else []
    if _USING_PRIORS & set(results.spec.analyses):  # The others list their own inputs.
        blocks.append(priors_table(results, list(results.spec.settings["parameters"])))
    if results.truth:
        blocks.append(
            "The observations are synthetic: this simulator made them from a known truth, with noise."
        )
    if imported := results.spec.imported:
        blocks.append(f"{imported['account']} They are taken to come from the same simulator as the rest.")
    return Section("Assumptions", blocks)


def _observations(results: Results) -> list[Block]:
    observed = results.observations
    blocks: list[Block] = [
        "Every conclusion rests on what follows. The discrepancy is a judgement, not a measurement: it "
        "says how far the best run of the model may lie from reality. Errors are taken as independent.",
        "An output's implausibility is its distance from the observation, in standard deviations of "
        f"measurement, discrepancy and emulator together. {_rule(results.matching)}",
        Table(
            "Observations.",
            ["Output", "Value", "Measurement sd", "Discrepancy sd", "Band"],
            [
                [
                    label(name, unit_of(results, name)),
                    *map(_as_given, (value, sd, extra)),
                    span(value - reach, value + reach),
                ]
                for (name, (value, reach)), sd, extra in zip(
                    bands(results).items(), observed.sd, observed.discrepancy_sd, strict=True
                )
            ],
        ),
    ]
    if results.region.waves[-1].scatter:
        blocks.append("The simulator is random. The scatter among its replicates widens those bands.")
    if not observed.discrepancy_sd.any():
        blocks.append(
            "No discrepancy was given, so the model is taken to be able to reproduce reality exactly."
        )
    return blocks


def priors_table(results: Results, names: Sequence[str]) -> Table:
    entries = results.spec.settings["parameters"]
    rows = [
        [label(name, unit_of(results, name)), _prior(entries[name]), target(results, name)] for name in names
    ]
    columns = 3 if any(row[2] != NONE for row in rows) else 2
    pairs = [each for each in results.spec.settings["correlations"] if set(each["between"]) <= set(names)]
    linked = [f"{' and '.join(each['between'])}, {_as_given(each['value'])}" for each in pairs]
    caption = (
        f"Priors, in a Gaussian copula with these correlations: {'; '.join(linked)}."
        if pairs
        else "Priors, which are independent."
    )
    return Table(caption, ["Parameter", "Prior", "Acts on"][:columns], [row[:columns] for row in rows])


def _as_given(value: float) -> str:
    return number(value, 10)


def _rule(settings: HistoryMatchingSettings) -> str:
    measures = {
        "worst": "its worst output",
        "nth_worst": f"its output ranked {settings.nth} from the worst",
        "multivariate": "the norm over its outputs, scaled to cut off the same tail as for one output,",
    }
    measure, threshold = measures[settings.measure], number(settings.threshold)
    return f"A point is ruled out if, in any wave, {measure} is above {threshold}."


def _prior(entry: Mapping[str, Any]) -> str:
    given = {key: _as_given(entry[key]) for key in ("mean", "sd", "low", "high") if entry[key] is not None}
    if "mean" not in given:
        return f"{entry['prior']} from {given['low']} to {given['high']}"
    cuts = [
        f", cut off {side} {given[key]}"
        for key, side in (("low", "below"), ("high", "above"))
        if key in given
    ]
    return f"{entry['prior']} with mean {given['mean']} and sd {given['sd']}{''.join(cuts)}"


def target(results: Results, name: str) -> str:
    """Say what a parameter does: everywhere, and in the protocols that name it."""
    entry = results.spec.settings["parameters"][name]
    everywhere = [
        f"{verb} {names if isinstance(names, str) else listed(names)}"
        for key, verb in _VERBS.items()
        if (names := entry.get(key))
    ]
    places = defaultdict(list)
    for title, protocol in (results.spec.settings["simulator"].get("protocols") or {}).items():
        for role in (role for role, value in _entries(protocol) if value == name):
            places[role].append(title)
    named = [f"{role} in {listed(titles, most=4)}" for role, titles in places.items()]
    simulator, stem = results.spec.settings["simulator"], name.rpartition("_")[0]
    if stem in simulator.get("fields", ()) or (stem == "shape" and simulator.get("shape")):
        named.append("a mode of the shape" if stem == "shape" else f"a mode of the field {stem}")
    return "; ".join(everywhere + named) or NONE


def _entries(protocol: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each of a protocol's settings that may be a parameter's name, after its role."""
    for key, verb in _VERBS.items():
        yield from ((f"{verb} {name}", value) for name, value in (protocol.get(key) or {}).items())
    if drug := protocol.get("drug"):
        yield "the concentration", drug["concentration"]
        for name, curve in drug["blocks"].items():
            yield from ((f"the IC50 of {name}", curve["ic50"]), (f"the Hill slope of {name}", curve["hill"]))
