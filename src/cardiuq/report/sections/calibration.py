"""The posterior: how it was drawn, what it says of each parameter, and how well it fits."""

import numpy as np

from cardiuq.calibrate.bayes.result import Analysis
from cardiuq.calibrate.bayes.settings import CalibrationSettings
from cardiuq.report import posterior_blocks, posterior_plots
from cardiuq.report.blocks import Block, Finding, Plot, Section, Table
from cardiuq.report.constraints import constraints
from cardiuq.report.posterior_blocks import Summary, centre_and_span, known, titled
from cardiuq.report.recording_blocks import recording_blocks
from cardiuq.report.study_facts import unit_of
from cardiuq.report.wording import count, listed, number, span, with_unit
from cardiuq.store.results import Results

_DISTRIBUTIONS = {"gaussian": "Gaussian", "student_t": "Student-t", "laplace": "Laplace"}


def build(results: Results) -> Section:
    analysis = results.calibration
    summary = analysis.summary
    blocks: list[Block] = [_account(results, summary), *summary["notes"]]
    findings = posterior_blocks.cautions(summary["notes"])
    if summary["method"] == "optimise":
        best = {name: each["median"] for name, each in summary["parameters"].items()}
        blocks.append(
            Table(
                "The best fit.",
                ["Parameter", "Value"],
                [[titled(results, n), known(v, 5)] for n, v in best.items()],
            )
        )
        findings.append(
            Finding(
                "The best fit.",
                listed(
                    [with_unit(f"{n} is {known(v, 4)}", unit_of(results, n)) for n, v in best.items()], most=8
                )
                + ".",
            )
        )
    else:
        sample = analysis.draws(results.space.names)
        found = constraints(results.space, sample)
        noun = "Posterior" if summary["method"] == "mcmc" and summary["converged"] else "Draws"
        blocks += [
            posterior_blocks.prior_plot(results, "posterior", sample, found, noun),
            posterior_blocks.parameter_table(
                results, summary["parameters"], f"{count(len(sample), 'draw')}."
            ),
            *posterior_blocks.pairs_plot(results, "posterior_pairs", sample, found),
        ]
        if summary["converged"] is not False:
            findings.append(
                _learned(results, summary, [each.name for each in found if each.verdict == "constrained"])
            )
    blocks += [
        *_fit(results, summary),
        *recording_blocks("recordings", analysis.groups, "trace", summary.get("traces", {}), "Simulated"),
        *_chains(results, analysis),
        *posterior_blocks.emulator_table(results, summary),
    ]
    if summary["discrepancy"] and summary["fit"]:
        blocks += _discrepancy(results, analysis)
    return Section("Calibration", blocks, findings)


def _account(results: Results, summary: Summary) -> str:
    likelihood = results.section("calibration")["likelihood"]
    linked = "partly correlated" if likelihood["correlated"] or likelihood["series"] else "independent"
    observed, traces = results.spec.settings["observations"], summary.get("traces", {})
    sizes = {"observation": len(observed), "recording": sum(each["fitted"] for each in traces.values())}
    data = listed([count(size, noun) for noun, size in sizes.items() if size])
    linked += ", but for any correlation that a recording states" * bool(traces)
    method = CalibrationSettings.methods()[summary["method"]].title
    sentences = [
        f"{count(len(results.space), 'parameter')}, fitted to {data} by {method}.",
        f"Measurement errors are taken to be {_DISTRIBUTIONS[likelihood['distribution']]} and {linked}"
        + ", of a size that is calibrated too." * bool(likelihood["unknown_noise"])
        + "." * (not likelihood["unknown_noise"]),
        posterior_blocks.effort(summary),
    ]
    if not (summary["discrepancy"] or any(each["discrepancy_sd"] for each in observed.values())):
        sentences.insert(
            2, "No discrepancy was given, so the model is taken to be able to reproduce reality exactly."
        )
    if chains := summary.get("mcmc"):
        start = "the region that history matching kept" if chains["started_from"] == "region" else "the prior"
        sentences.append(
            f"Starting from {start}, {chains['chains']} chains "
            f"{'converged' if summary['converged'] else 'ended'} with an R-hat of at most "
            f"{known(chains['rhat'], 4)} and at least {known(chains['ess'], 1)} effective draws."
        )
    if summary["log_evidence"] is not None:
        sentences.append(
            f"The log evidence is {summary['log_evidence']:.2f} ± {known(summary['log_evidence_se'], 1)}."
        )
    return " ".join(sentences)


def _learned(results: Results, summary: Summary, narrowed: list[str]) -> Finding:
    if not narrowed:
        return Finding("Calibration constrains no parameter on its own.")
    figures = summary["parameters"]
    ranges = [
        f"{name}, {with_unit(span(figures[name]['q05'], figures[name]['q95']), unit_of(results, name))}"
        for name in narrowed[:8]
    ]
    return Finding(f"Calibration constrains {listed(narrowed)}.", f"90% intervals: {'; '.join(ranges)}.")


def _fit(results: Results, summary: Summary) -> list[Block]:
    if not (fit := summary["fit"]):
        return []
    observed = results.observations
    rows = [
        [
            titled(results, name),
            known(each["observed"], 6),
            known(sd),
            known(extra),
            *centre_and_span(each["mean"], each["q05"], each["q95"]),
            f"{each['error']:+.1f}",
        ]
        for (name, each), sd, extra in zip(fit.items(), observed.sd, observed.discrepancy_sd, strict=True)
    ]
    header = ["Output", "Observed", "sd", "Discrepancy sd", "Fitted", "90% interval", "Miss, in sd"]
    errors = np.array(
        [
            [(each[key] - each["observed"]) / each["sd"] for each in fit.values()]
            for key in ("mean", "q05", "q95")
        ]
    )
    caption = (
        "The fit to the observations, in standard deviations of measurement and stated discrepancy together."
    )
    return [
        Plot("fit", posterior_plots.error_figure(list(fit), errors), caption),
        Table("The observations and their fitted values.", header, rows, folded=len(rows) > 12),
    ]


def _chains(results: Results, analysis: Analysis) -> list[Block]:
    if "mcmc" not in analysis.summary:
        return []
    figures = analysis.summary["parameters"]
    slowest = sorted(figures, key=lambda name: figures[name]["ess_bulk"])[:3]
    figure = posterior_plots.chain_figure(
        {titled(results, name): analysis.posterior[name].values for name in slowest}
    )
    return [Plot("chains", figure, "Four of the chains, for the variables that mix most slowly.")]


def _discrepancy(results: Results, analysis: Analysis) -> list[Block]:
    """Set what is known of reality against what is known of the simulator, and so of its parameters."""
    fit, observed, panels, rows = analysis.groups["fit"], results.observations, {}, []
    fit = fit.isel(sample=np.flatnonzero(np.isfinite(fit["simulated"].values[:, 0])))
    for name, group in results.section("calibration")["discrepancy"].items():
        seen = [output for output in group["inputs"] if output in observed.outputs]
        simulated, gap = (
            fit["simulated"].sel(output=seen).values,
            fit["discrepancy_draw"].sel(gap_output=seen).values,
        )
        sds = [np.sqrt(values.var(axis=0).mean()) for values in (simulated + gap, simulated, gap)]
        rows.append(
            [name, group["form"].replace("kennedy_ohagan", "Kennedy-O'Hagan"), *(number(sd, 2) for sd in sds)]
        )
        inputs = np.array([np.atleast_1d(group["inputs"][output])[0] for output in seen])
        base, unit = simulated.mean(axis=0), unit_of(results, seen[0])
        panels[with_unit(f"{name}, less the mean simulation", f"({unit})" * bool(unit))] = (
            posterior_plots.Bands(
                "Control input",
                {
                    title: np.vstack([inputs, np.quantile(values - base, [0.5, 0.05, 0.95], axis=0)])
                    for title, values in (("Reality", simulated + gap), ("Simulator", simulated))
                },
                np.vstack([inputs, observed.select(seen).value - base]),
            )
        )
    return [
        "Reality is taken to be the simulator plus a smooth discrepancy. The data fix that sum, so "
        "predictions among them can be sharp while the simulator's share, and so each parameter, stays "
        "uncertain. The orthogonal form narrows the parameters by defining them as the least-squares fit, "
        "which need not be their physical values.",
        Table(
            "What is known of the prediction, and of its two parts: standard deviations at the observed "
            "inputs.",
            ["Discrepancy", "Form", "Reality", "Simulator (the parameters)", "Discrepancy"],
            rows,
        ),
        Plot(
            "discrepancy",
            posterior_plots.band_figure(panels),
            "Medians and 90% intervals, over the first control input.",
        ),
    ]
