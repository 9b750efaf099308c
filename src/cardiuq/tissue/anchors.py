"""What a re-entry turns about: the rim of an opening or scar, or a core in tissue that conducts."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.spatial.distance import cdist

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.tissue import waves

REACH_MM = 5.0
"""A core that stays this near a node is anchored there."""
_LEAST_SHARE = 1 / 3


def anchors(
    points: FloatArray,
    faces: IntArray,
    rims: tuple[IntArray, IntArray],
    phases: Sequence[IntArray],
    core_mm: float,
) -> list[int]:
    """Return a node of each anchor that holds at a third of the moments in `phases`, the steadiest first."""
    edges, labels = rims
    # A wave that passes a rim touches it twice, and one that circles it once.
    fronts = [np.bincount(labels, phase[edges].sum(axis=1) == 1) % 2 for phase in phases]
    found = [(share, edges[labels == rim].min()) for rim, share in enumerate(np.mean(fronts, axis=0))]

    singular = [faces[waves.turns(phase[faces]) != 0, 0] for phase in phases]
    standing = [nodes[waves.cores(points[nodes], core_mm)] for nodes in singular]
    nodes, moment = np.concatenate(standing), np.repeat(np.arange(len(phases)), list(map(len, standing)))
    near = cdist(points[nodes], points[nodes]) <= REACH_MM
    when = (moment[:, None] == np.arange(len(phases))).astype(float)
    while len(nodes) and (shares := (near @ when > 0).mean(axis=1)).max() >= _LEAST_SHARE:
        around = np.flatnonzero(near[shares.argmax()])
        middle = np.square(points[nodes[around]] - points[nodes[around]].mean(axis=0)).sum(axis=1).argmin()
        found.append((shares.max(), nodes[around[middle]]))
        near[:, around] = False
    return [int(node) for share, node in sorted(found, reverse=True) if share >= _LEAST_SHARE]
