"""Re-entry, and tissue that differs from place to place, against geometry and closed forms."""

import numpy as np
import pytest

from cardiuq import tissue_study
from cardiuq.geometry.grid import Grid
from cardiuq.tissue import waves

SHORT = {"model": "corrado2016", "sets": {"membrane.tau_close": 60, "membrane.tau_open": 60}}
SHEET = {**SHORT, "geometry": {"box": [50, 50], "dx": 0.5}, "diffusivity": 0.12}
# With its gate held open the model is Nagumo's equation, whose front has the speed SPEED * sqrt(D).
NAGUMO, SPEED = {"model": "corrado2016", "sets": {"membrane.tau_close": 1e9}}, np.sqrt(2 / 0.3) * 0.37


def run(**keys):
    study = tissue_study(**keys)
    runs = study.simulate()
    return {name: runs[name].item() for name in [*study.simulator.outputs, "status"]}


def tube(radius, length, around, along):
    squares = Grid((around + 1, along), 1.0).cells() % (around * along)
    turn, height = np.meshgrid(
        2 * np.pi * np.arange(around) / around, np.linspace(0, length, along), indexing="ij"
    )
    points = np.column_stack([radius * np.cos(turn.ravel()), radius * np.sin(turn.ravel()), height.ravel()])
    return points, np.concatenate([squares[:, :3], squares[:, [0, 2, 3]]])


def test_a_shock_across_the_tail_leaves_one_spiral_at_the_rate_of_its_probe():
    keys = {
        **SHEET,
        "probes": {"corner": [4, 46]},
        "protocols": {"p": {"cross_field": True, "duration": 1500}},
    }
    study = tissue_study(**keys, outputs=["sustained", "phase_singularities", "dominant_frequency"])
    runs, maps = study.simulate(), study.maps(every_ms=0)
    beats = maps.trace_time.values[1:][np.diff((maps["corner.voltage"] > 0.5).values.astype(int)) == 1][3:]
    assert (runs.sustained.item(), runs.phase_singularities.item()) == (1, pytest.approx(1, abs=0.05))
    # The tip wanders, which shifts the rate from place to place.
    assert runs.dominant_frequency.item() == pytest.approx(1000 / np.diff(beats).mean(), rel=0.04)


@pytest.mark.parametrize(
    "protocol",
    [
        {"cross_field": {"interval": 40}},
        {"cross_field": {"interval": 500}},
        # Several plane waves are still on their way at the last stimulus.
        {"burst": {"cycle_length": 170, "beats": 5}},
    ],
)
def test_waves_that_do_not_break_are_no_reentry(protocol):
    found = run(**SHEET | {"geometry": {"box": [200, 4], "dx": 0.5}}, protocols={"p": protocol})
    assert found == {"sustained": 0, "reentry_duration": 0, "phase_singularities": 0, "status": "ok"}


def test_a_burst_behind_a_wave_circles_a_ring_at_its_own_speed_until_the_ring_is_ablated():
    # A beat from one side leaves a tail. The burst's second stimulus lands on it, and finds one way open.
    protocol = {
        "site": {"sphere": {"centre": [-20, 0], "radius": 2}},
        "s2_site": {"sphere": {"centre": [0, 20], "radius": 5}},
        "beats": 1,
        "burst": {"cycle_length": 110, "beats": 2},
        "duration": 4000,
    }
    ring = {
        **SHORT,
        "geometry": {"mesh": tube(20, 1, 400, 3)},
        "diffusivity": 0.12,
        "probes": {"side": [0, -20, 0]},
        "protocols": {"p": protocol},
    }
    found = run(**ring, outputs=["sustained", "reentry_duration", "dominant_frequency", "side.cv"])
    assert (found["sustained"], found["reentry_duration"]) == (1, 4000 - 220)
    # The speed is that of the first lap, which follows a beat closely and is a little slower.
    assert found["dominant_frequency"] == pytest.approx(1000 * found["side.cv"] / (40 * np.pi), rel=0.02)
    line = {"line": {"points": [[20, 0, 0], [20, 0, 1]]}}
    assert run(**ring, scar=line, outputs=["sustained"])["sustained"] == 0


def test_singularities_are_found_at_the_centres_of_known_spirals():
    grid = Grid((60, 40), 1.0)
    place = grid.points @ [1, 1j, 0]
    phase = np.angle((place - (15.5 + 20.5j)) / (place - (45.5 + 20.5j))) % (2 * np.pi)
    activation = 100 * (phase[:, None] / (2 * np.pi) + np.arange(4))
    turns = waves.turns(waves.phase(activation, activation + 55, 250.0)[grid.faces()])
    centres = grid.points[grid.faces()[turns != 0]].mean(axis=1)
    assert centres[:, :2] == pytest.approx(np.array([[15.5, 20.5], [45.5, 20.5]]), abs=1.01)
    assert (turns.sum(), len(waves.cores(centres, 2)), len(waves.cores(centres, 40))) == (0, 2, 0)


def test_twins_of_a_plane_wave_start_apart_by_the_noise_and_then_agree():
    protocols = {"p": {"duration": 300, "perturb": {"at": 0, "amplitude": 0.04, "twins": 2}}}
    study = tissue_study(**SHEET | {"geometry": {"box": [10, 10], "dx": 0.5}}, protocols=protocols)
    maps = study.maps()
    assert maps.divergence[:, 0].values == pytest.approx([0.02, 0.02], rel=0.1)
    apart = abs(maps.twin_voltage - maps.voltage.sel(time=maps.twin_time)).mean("frame_node")
    assert apart.values == pytest.approx(maps.divergence.sel(time=maps.twin_time).values, abs=1e-6)
    assert study.simulate().divergence.item() < 1e-4


@pytest.mark.parametrize(("fibres", "diffusivity"), [(None, 0.2), ([0, 1], 0.05), ({"angle": 90}, 0.05)])
def test_a_plane_wave_has_the_speed_of_its_direction_to_the_fibres(fibres, diffusivity):
    geometry = {"box": [12, 0.5], "dx": 0.1, "fibres": fibres}
    found = run(**NAGUMO, geometry=geometry, diffusivity={"along": 0.2, "across": 0.05}, outputs=["cv"])
    assert found["cv"] == pytest.approx(SPEED * diffusivity**0.5, rel=0.015)


X = np.linspace(0, 24, 241)
QUARTER = {"sets": "tissue.diffusivity", "prior": "uniform", "low": 0.01, "high": 1}


@pytest.mark.parametrize(
    ("keys", "point"),
    [
        ({"regions": {"slow": {"box": [[12], [24]], "scales": {"tissue.diffusivity": 0.25}}}}, None),
        ({"scales": {"tissue.diffusivity": {"data": "late", "to": [1, 0.25]}}}, None),
        ({"scales": {"membrane.tau_in": {"data": "late", "to": [1, 4]}}}, None),
        ({"regions": {"slow": {"data": "late"}}, "parameters": {"D": QUARTER | {"region": "slow"}}}, 0.05),
        ({"parameters": {"D": QUARTER | {"weight": {"data": "late"}}}}, 0.05),
    ],
)
def test_regions_fields_and_parameters_act_only_where_they_are_placed(keys, point):
    runs = tissue_study(
        **NAGUMO,
        **keys,
        geometry={"box": [24], "dx": 0.1, "data": {"late": X >= 12}},
        diffusivity=0.2,
        probes={"early": [8], "late": [20]},
        outputs=["early.cv", "late.cv"],
    ).simulate(point and {"D": [point]})
    speeds = [runs["early.cv"].item(), runs["late.cv"].item()]
    assert speeds == pytest.approx(SPEED * 0.2**0.5 * np.array([1, 0.5]), rel=0.015)


def test_a_wave_goes_round_a_line_with_a_gap_and_stops_at_a_whole_one():
    def behind(end):
        keys = {"geometry": {"box": [20, 20], "dx": 0.25}, "scar": {"line": {"points": [[10, 0], [10, end]]}}}
        outputs = ["behind.block", "block", "activated", "tip.lat", "behind.lat"]
        probes = {"behind": [11, 0], "tip": [11, 16]}
        return run(**NAGUMO, **keys, diffusivity=0.2, probes=probes, outputs=outputs)

    gap, whole = behind(16), behind(20)
    # The front is curved as it turns, which slows it a little.
    assert gap["behind.lat"] - gap["tip.lat"] == pytest.approx(16 / (SPEED * 0.2**0.5), rel=0.1)
    assert (gap["block"], gap["activated"]) == (0, 1)
    assert (whole["behind.block"], whole["block"], whole["activated"]) == (1, 1, pytest.approx(0.5))
