import base64
import copy
import html
import re
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from cardiuq.report.blocks import Plot
from cardiuq.report.drawing import STYLE
from cardiuq.report.page import builders, write_report
from cardiuq.report.sections import action_potentials, audit, published


def page(results):
    return results.layout.report.read_text(encoding="utf-8")


def text(results, section="conclusion"):
    markup = re.search(rf'<section id="{section}">.*?</h2>(.*?)</section>', page(results), re.DOTALL)[1]
    return html.unescape(re.sub("<[^>]+>", "", markup)).replace("\N{MINUS SIGN}", "-").strip()


def figures_in(pattern, sentence):
    return [float(figure) for figure in re.search(pattern.replace("#", r"(-?\d+\.?\d*)"), sentence).groups()]


def test_the_page_is_self_contained_and_shows_the_saved_figures(any_results):
    content, folder = page(any_results), any_results.layout.figures
    links = re.findall(r'(?:src|href)="([^"]*)"', content)
    shown = {base64.b64decode(link.partition(",")[2]) for link in links if link.startswith("data:image")}

    assert all(link.startswith(("data:", "#")) for link in links)
    assert "<script" not in content
    assert shown == {path.read_bytes() for path in folder.glob("*.svg")}
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in folder.glob("*.svg"))
    assert not re.search(r"\b(nan|None|inf)\b(?! of)", re.sub("<[^>]+>", " ", content))


def test_no_label_is_clipped_or_overlaps_another(any_results, monkeypatch):
    drawn, draw = [], Text.draw
    monkeypatch.setattr(Text, "draw", lambda label, renderer: (drawn.append(label), draw(label, renderer)))
    with matplotlib.style.context(["default", STYLE]):
        sections = filter(None, (build(any_results) for build in builders(any_results)))
        for plot in (block for section in sections for block in section.blocks if isinstance(block, Plot)):
            drawn.clear()
            FigureCanvasAgg(plot.figure).draw()
            boxes = [
                (label.get_text(), label.get_window_extent().padded(-0.5))
                for label in dict.fromkeys(drawn)
                if label.get_visible() and label.get_text()
            ]
            inside = plot.figure.bbox.contains
            assert boxes
            assert not [
                (plot.name, name) for name, box in boxes if not (inside(*box.min) and inside(*box.max))
            ]
            assert not [(plot.name, a[0], b[0]) for a, b in combinations(boxes, 2) if a[1].overlaps(b[1])]


def test_the_conclusion_gives_the_volume_and_both_parts_of_a_split_region(reported):
    conclusion, inner, outer = text(reported("two parts")), 0.85**0.5, 1.15**0.5

    assert figures_in("#% ± [^ ]+ of the prior remains", conclusion) == pytest.approx(
        [50 * (outer - inner)], rel=0.15
    )
    assert figures_in("# to # or # to #", conclusion) == pytest.approx(
        [-outer, -inner, inner, outer], abs=0.015
    )
    assert "The study converged" in conclusion
    assert "The audit supports the region" in conclusion
    assert "published" not in conclusion


def test_markup_and_dollar_signs_in_names_stay_text(reported):
    results = reported("two parts")
    labels = {
        element.text
        for name in ("outputs", "implausibility")
        for element in ElementTree.parse(results.layout.figures / f"{name}.svg").iter()
    }

    assert f"The data constrain {results.space.names[0]}." in text(results)
    assert {results.space.names[0], results.observations.outputs[0]} <= labels


def test_an_empty_region_names_the_conflicts_and_no_ranges(reported):
    conclusion = text(reported("empty"))

    assert conclusion.startswith("Nothing was kept")
    assert "total and product conflict" in conclusion
    assert "far cannot be matched" in conclusion
    assert "fine" not in conclusion
    assert "constrain" not in conclusion


def test_a_study_whose_runs_all_failed_says_so(reported):
    conclusion = text(reported("all failed"))
    assert "All 40 runs failed" in conclusion
    assert "audit agrees" not in conclusion


def test_an_unconverged_study_is_said_first_and_failures_are_located(reported):
    results = reported("failing corner")
    a_low, _, b_low, _, share = figures_in(
        "Where a is # to # and b is # to #, #% of", text(results, "failed-runs")
    )

    assert text(results).startswith("The study did not converge.")
    assert (a_low, b_low, share) == pytest.approx((0.6, 5.4, 100), abs=0.05)
    assert "not_finite" in text(results)


def test_one_constrained_parameter_is_told_from_thirty(reported):
    assert "The data constrain membrane_channel_conductance_0." in text(reported("large"))


def test_a_published_model_that_misses_is_said_to_be_ruled_out(reported):
    results = reported("cell")
    duration = results.traces["baseline"]["slow.apd90"][0]

    assert "The published model is ruled out." in text(results)
    assert figures_in(r"misses slow.apd90 \(# ms, against # to #\)", text(results)) == [
        round(duration),
        298,
        322,
    ]


def test_the_observed_duration_is_drawn_where_kept_action_potentials_cross_it(reported):
    results = reported("cell")
    *_, kept_panel = action_potentials.build(results).blocks[0].figure.axes[:3]
    (((start, level), (end, _)),) = kept_panel.collections[0].get_segments()
    trace = results.traces["region"].traces["slow.voltage"]
    crossings = [trace.time_ms[values > level][-1] for values in trace.values]

    assert end - start == pytest.approx(24)
    assert start - 3 < min(crossings) < max(crossings) < end + 3  # Traces are sampled coarsely.


def with_audit(results, accepted_outside=0, **figures):
    changed = replace(results)
    changed.__dict__["summary"] = copy.deepcopy(results.summary)
    summary = changed.summary["history_matching"]["audit"]
    summary.update(figures)
    summary["strata"]["near"]["accepted"] = accepted_outside
    return changed


@pytest.mark.parametrize(
    ("best_lost", "figures", "lead"),
    [
        (4.0, {"yield": 0.5}, "The audit is poor: the region holds many points that do not match."),
        (1.0, {"wrongly_excluded": 0.3}, "The audit is poor: the region leaves out points that match."),
        (2.9, {"wrongly_excluded": 0.3}, "The audit found marginal matches outside the region."),
    ],
)
def test_a_poor_audit_is_a_caution(reported, best_lost, figures, lead):
    results = with_audit(reported("two parts"), int(best_lost < 3), **figures)
    results.audit["true_implausibility"][np.flatnonzero(results.audit["in_stratum"] == 1)[0]] = best_lost

    (finding,) = audit.build(results).findings

    assert (finding.lead, finding.caution) == (lead, True)


def test_an_empty_region_that_hid_a_match_is_a_caution(reported):
    (finding,) = audit.build(with_audit(reported("empty"), accepted_outside=2)).findings
    assert (finding.lead, finding.caution) == ("Do not trust the empty region.", True)


def test_writing_again_gives_the_same_page_and_removes_stale_figures(reported):
    results = reported("two parts")
    before, stale = (
        page(results),
        [results.layout.figures / f"failures.{suffix}" for suffix in ("svg", "pdf")],
    )
    for path in stale:
        path.touch()

    write_report(results)

    assert page(results) == before
    assert not any(path.exists() for path in stale)


def test_an_audit_too_small_to_bound_the_loss_supports_nothing(reported):
    results = with_audit(reported("two parts"), wrongly_excluded=0.0, wrongly_excluded_se=0.2)
    (finding,) = audit.build(results).findings
    assert finding.lead == "The audit is inconclusive."
    assert "up to 33%" in finding.text


def test_a_published_model_that_misses_is_never_called_kept(reported):
    results = with_audit(reported("cell"))
    results.summary["history_matching"]["baseline_implausibility"] = 2.9
    (finding,) = published.build(results).findings
    assert finding.lead == "The published model does not match, though the emulators could not rule it out."
