"""The probability of sustained re-entry under each ablation plan, and where the re-entries anchor."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import binomtest
lazy from scipy.spatial import KDTree

from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import Runs
from cardiuq.geometry.mesh import Mesh, triangles_of
from cardiuq.geometry.regions import squared_distance
from cardiuq.geometry.surface_data import surface_dataset
from cardiuq.tissue.anchors import REACH_MM
from cardiuq.tissue.outputs import ANCHORS
from cardiuq.tissue.preparation import Preparation


def compare(
    tissues: Mapping[str, Preparation], runs: Mapping[str, Runs]
) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """Return datasets and a summary. The plans have the same points, and the first is the reference."""
    outcomes = {name: _sustained(each) for name, each in runs.items()}
    reference, plans, notes = next(iter(outcomes.values())), {}, []
    for name, outcome in outcomes.items():
        plans[name] = probability(outcome) | ({} if outcome is reference else change(outcome, reference))
        if unknown := Counter(runs[name].status[np.isnan(outcome)]):
            causes = ", ".join(f"{count} {status}" for status, count in unknown.most_common())
            notes.append(
                f"Under {name}, some runs have no outcome ({causes}). Its interval allows for either."
            )
    whole, names = next(iter(tissues.values())).whole, {"plan": list(runs)}
    maps = surface_dataset(Mesh(whole.points, triangles_of(whole.faces())))
    maps["anchored"] = (
        ("plan", "node"),
        [_anchored(tissues[name], runs[name]) for name in runs],
        {"units": "1"},
    )
    draws = xr.Dataset({"sustained": (("plan", "run"), list(outcomes.values()), {"units": "1"})}, names)
    return {"outcomes": draws, "anchors": maps.assign_coords(names)}, {"plans": plans, "notes": notes}


def probability(outcome: FloatArray) -> dict[str, Any]:
    """Return the share of 1s, and Wilson's 95% interval, whose ends count each NaN against themselves."""
    total, known, events = len(outcome), int(np.isfinite(outcome).sum()), int(np.nansum(outcome))
    low = binomtest(events, total).proportion_ci(method="wilson").low
    high = binomtest(events + total - known, total).proportion_ci(method="wilson").high
    share = events / known if known else np.nan
    se = np.sqrt(share * (1 - share) / max(known, 1))
    return {"probability": share, "se": se, "low": low, "high": high, "runs": total, "unknown": total - known}


def change(outcome: FloatArray, reference: FloatArray) -> dict[str, Any]:
    """Compare draw by draw. The p-value is that of McNemar's exact test."""
    differences = (outcome - reference)[np.isfinite(outcome - reference)]
    caused, prevented = int((differences > 0).sum()), int((differences < 0).sum())
    several = len(differences) > 1
    return {
        "change": differences.mean() if several else np.nan,
        "change_se": differences.std(ddof=1) / np.sqrt(len(differences)) if several else np.nan,
        "prevented": prevented,
        "caused": caused,
        "p_value": binomtest(caused, caused + prevented).pvalue if caused + prevented else 1.0,
    }


def _columns(runs: Runs, *biomarkers: str) -> FloatArray:
    return runs.select([name for name in runs.outputs if name.rpartition(".")[2] in biomarkers]).values


def _sustained(runs: Runs) -> FloatArray:
    """Return 1 if any protocol sustains a re-entry, 0 if none does, and NaN if that is not known."""
    values = _columns(runs, "sustained")
    return np.where((values == 1).any(axis=1), 1.0, values.sum(axis=1))


def _anchored(tissue: Preparation, runs: Runs) -> FloatArray:
    """Return the share of draws with an anchor near each node, or NaN where it does not conduct."""
    (edges, labels), counts = tissue.rims, np.zeros(tissue.geometry.n_nodes)
    for anchors in _columns(runs, *ANCHORS):
        near = np.zeros(len(counts), dtype=bool)
        for node in np.searchsorted(tissue.whole_nodes, anchors[anchors >= 0]):
            rim = edges[np.isin(labels, labels[(edges == node).any(axis=1)])].ravel()
            if len(rim):
                near |= (
                    KDTree(tissue.points[rim]).query(tissue.points, distance_upper_bound=REACH_MM / 2)[0]
                    < np.inf
                )
            else:
                near |= squared_distance(tissue.geometry, tissue.points[node]) <= REACH_MM**2
        counts += near
    shares = np.full(tissue.whole.n_nodes, np.nan)
    shares[tissue.whole_nodes] = counts / len(runs)
    return shares
