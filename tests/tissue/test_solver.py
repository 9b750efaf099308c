"""The monodomain solver against closed forms: convergence, fronts, conservation and its choice of steps."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull, Delaunay
from scipy.special import eval_legendre

from cardiuq.cell.library import load_model
from cardiuq.cell.settings import CellSettings
from cardiuq.cell.simulator import CellSimulator
from cardiuq.compiler.model import VOLTAGE, Change
from cardiuq.core.errors import InputError
from cardiuq.tissue.checkpoint import Checkpoints, Saver
from cardiuq.tissue.domain import Diffusivity, Grid, Surface, divergence, volumes
from cardiuq.tissue.solver import TOO_COARSE, Recording, Stimulus, Tissue

# No currents but a source that decays as exp(-t).
PASSIVE = """\
[[model]]
cell.V = 0
cell.w = 1

[engine]
time = 0 in [ms] bind time
pace = 0 bind pace

[cell]
source = 0
dot(V) = source * w + engine.pace
    in [1]
    label membrane_potential
dot(w) = -w
"""
LEVELS = Recording(0.5, 0.2)


@pytest.fixture(scope="module")
def diffuse(tmp_path_factory):
    path = tmp_path_factory.mktemp("passive") / "passive.mmt"
    path.write_text(PASSIVE)
    model = load_model(str(path)).changed([Change("cell.source", "sets", parameter=0)])

    def start(domain, diffusivity, voltage, source=0.0, **options):
        sources, initial = [source + np.zeros(domain.n_nodes)], {VOLTAGE: voltage}
        return Tissue(
            model, domain, diffusivity, recording=LEVELS, parameters=sources, initial=initial, **options
        )

    return start


def points_of(shape, dx):
    return np.indices(shape).reshape(len(shape), -1).T * dx


def triangles_of(n):
    corner = np.arange(n * n).reshape(n, n)[:-1, :-1].ravel()
    return np.vstack([corner[:, None] + [0, n, n + 1], corner[:, None] + [0, n + 1, 1]])


def exact(x):
    """Its whole gradient is zero on the unit box's faces, so no current crosses them for any fibres."""
    return np.prod(np.sin(np.pi * x) ** 2, axis=1)


def conduction(x):
    angle = 0.4 + x.sum(axis=1)
    fibres = np.column_stack([np.cos(angle), np.sin(angle), np.full(len(x), 0.5)])[:, : x.shape[1]]
    return 0.05 * (1 + x[:, 0]), 0.02 * (2 - x[:, -1]), fibres / np.linalg.norm(fibres, axis=1)[:, None]


def exact_divergence(x, h=1e-4):
    steps = h * np.eye(x.shape[1])

    def flux(at):
        gradient = np.column_stack([(exact(at + step) - exact(at - step)) / (2 * h) for step in steps])
        along, across, fibres = conduction(at)
        return across[:, None] * gradient + ((along - across) * (fibres * gradient).sum(1))[:, None] * fibres

    return sum((flux(x + step) - flux(x - step))[:, k] / (2 * h) for k, step in enumerate(steps))


@pytest.mark.parametrize("kind", ["sheet", "slab", "mesh"])
def test_a_manufactured_solution_converges_at_second_order(diffuse, kind):
    errors = []
    for n in (11, 21, 41):
        shape = (n,) * (3 if kind == "slab" else 2)
        x = points_of(shape, 1 / (n - 1))
        flat = np.column_stack([x, np.zeros(len(x))])
        domain = Surface(flat, triangles_of(n)) if kind == "mesh" else Grid(shape, 1 / (n - 1))
        source = -exact(x) - exact_divergence(x)
        tissue = diffuse(domain, Diffusivity(*conduction(x)), exact(x), source, dt_ms=5e-4)
        assert tissue.run(0.3) == "ok"
        error = tissue.voltage() - np.exp(-tissue.time_ms) * exact(x)
        errors.append(np.sqrt(np.average(error**2, weights=volumes(domain))))
    assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.12)


@pytest.mark.parametrize("degree", [1, 3, 6])
def test_a_spherical_harmonic_decays_at_its_own_rate(diffuse, degree):
    n, radius, diffusivity = 6000, 5.0, 0.2
    z, angle = 1 - (2 * np.arange(n) + 1) / n, np.pi * (3 - np.sqrt(5)) * np.arange(n)
    unit = np.column_stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z])
    harmonic = eval_legendre(degree, unit @ [0.6, 0, 0.8])
    rate = diffusivity * degree * (degree + 1) / radius**2
    tissue = diffuse(Surface(radius * unit, ConvexHull(unit).simplices), Diffusivity(diffusivity), harmonic)
    assert tissue.run(1 / rate) == "ok"
    # The edges are a twentieth of the radius. A neighbouring degree's rate would be out by over 0.09.
    assert_allclose(tissue.voltage(), np.exp(-rate * tissue.time_ms) * harmonic, atol=0.005)


def front_speed(diffusivity, dx=0.04):
    """With its gate held open, corrado2016 is Nagumo's equation."""
    model = load_model("corrado2016").changed([Change("membrane.tau_close", "sets", 1e9)])
    tissue = Tissue(model, Grid((801,), dx), Diffusivity(diffusivity), recording=LEVELS)
    tissue.stimulate(Stimulus(np.arange(80), 0, 2, 0.4))
    assert tissue.run(300, stop_when_activated=[600]) == "ok"
    return 200 * dx / np.ptp(tissue.beats([400, 600]).activation_ms)


def test_a_nagumo_front_has_its_closed_form_speed_which_four_times_the_diffusivity_doubles():
    slow, fast = front_speed(0.05), front_speed(0.2)
    assert slow == pytest.approx(np.sqrt(2 * 0.05 / 0.3) * (0.5 - 0.13), rel=0.005)
    assert fast / slow == pytest.approx(2, rel=0.005)


def test_a_stimulus_gives_the_same_rate_in_any_geometry_and_off_the_steps(diffuse):
    sheet = np.column_stack([points_of((5, 5), 0.3), np.zeros(25)])
    for domain in (*(Grid((5,) * k, 0.3) for k in (1, 2, 3)), Surface(sheet, triangles_of(5))):
        tissue = diffuse(domain, Diffusivity(0.1), 0.0)
        tissue.stimulate(Stimulus(np.arange(domain.n_nodes), 0.0, 0.31, 0.2))
        tissue.stimulate(Stimulus(np.arange(domain.n_nodes), 1.013, 0.007, 10.0))
        tissue.run(3)
        assert_allclose(tissue.voltage(), 0.31 * 0.2 + 0.007 * 10, rtol=1e-5)


def oblique_sheet(rng):
    return Grid((30, 30), 0.2), Diffusivity(0.3, 0.03, [1, 1])


def holed_slab(rng):
    mask = rng.random((12, 11, 10)) < 0.8
    return Grid(mask.shape, 0.2, mask), Diffusivity(0.3, 0.03, rng.normal(size=(mask.sum(), 3)))


def obtuse_mesh(rng):
    points = rng.random((900, 2))
    stretched = np.column_stack([points * [24, 3], np.zeros(900)])
    return Surface(stretched, Delaunay(points).simplices), Diffusivity(0.3, 0.03, [1, 1])


@pytest.mark.parametrize("make", [oblique_sheet, holed_slab, obtuse_mesh])
def test_pure_diffusion_conserves_charge_and_stays_bounded(diffuse, make):
    domain, diffusivity = make(rng := np.random.default_rng(1))
    start, weights = rng.random(domain.n_nodes).round(), volumes(domain)
    tissue, energies = diffuse(domain, diffusivity, start), [weights @ start**2]
    for time in (1, 5, 20):
        assert tissue.run(time) == "ok"
        voltage = tissue.voltage()
        assert weights @ voltage == pytest.approx(weights @ start, rel=1e-5)
        assert voltage.min() > -0.05 and voltage.max() < 1.05
        energies.append(weights @ voltage**2)
    assert (np.diff(energies) < 0).all()


@settings(max_examples=20)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 2**32))
def test_diffusion_is_symmetric_and_never_amplifies_for_any_mask_and_fibres(shape, seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(shape) < 0.8
    mask.flat[0], n = True, max(int(mask.sum()) + (not mask.flat[0]), 1)
    diffusivity = Diffusivity(rng.random(n), rng.random(n) ** 4, rng.normal(size=(n, 3)))
    matrix = np.array([divergence(Grid(tuple(shape), 0.5, mask), diffusivity, row) for row in np.eye(n)])
    assert_allclose(matrix, matrix.T, atol=1e-12)
    assert_allclose(matrix.sum(axis=0), 0, atol=1e-12)
    assert np.linalg.eigvalsh(matrix).max() < 1e-12


def test_a_step_too_long_is_refused_with_one_that_works():
    def start(dt_ms):
        grid = Grid((40, 40), 0.1)
        return Tissue(load_model("corrado2016"), grid, Diffusivity(0.2), recording=LEVELS, dt_ms=dt_ms)

    with pytest.raises(InputError, match="not stable") as refusal:
        start(0.013)  # Forward Euler's limit is dx^2 / 4D = 0.0125.
    tissue = start(float(str(refusal.value).split("at most ")[1].split()[0]))
    tissue.stimulate(Stimulus(np.arange(400), 0, 2, 0.4))
    assert tissue.run(50) == "ok" and tissue.voltage().min() > 0.8


def test_a_grid_too_coarse_to_conduct_is_named_and_a_slow_one_measured():
    def start(dx):
        return Tissue(load_model("corrado2016"), Grid((30,), dx), Diffusivity(0.02), recording=LEVELS)

    assert start(3.0).status == TOO_COARSE
    assert start(0.4).status == "ok" and start(0.4).speed_ratio() < 0.95 < start(0.05).speed_ratio()


@pytest.mark.parametrize("name", ["luo_rudy1991", "tentusscher2006"])
def test_uniform_tissue_beats_as_a_lone_cell_and_survives_its_singular_voltages(name):
    protocol = {"cycle_length": 600, "beats": 1, "stimulus": {"amplitude": 40, "duration": 1}}
    cell = CellSimulator(
        CellSettings(model=name, protocols={"p": protocol}), {}, ["v_rest", "v_peak", "width90"]
    )
    rest, peak, width = cell.run(np.empty((1, 0))).values[0]
    level = peak - 0.9 * (peak - rest)
    tissue = Tissue(load_model(name), Grid((8,), 0.2), Diffusivity(0.1), recording=Recording(level, level))
    singular = tissue.copy()
    tissue.stimulate(Stimulus(np.arange(8), 0, 1, 40))
    assert tissue.run(600) == "ok"
    beats = tissue.beats()
    assert_allclose(beats.repolarisation_ms - beats.activation_ms, width, atol=0.3)
    for voltage in (15.0, -47.13, -77.0):
        twin = singular.copy()
        twin.set_voltage(np.arange(8), voltage)
        assert twin.run(5) == "ok" and np.isfinite(twin.voltage()).all()


def test_a_run_that_is_killed_resumes_from_its_checkpoint_to_the_same_numbers(tmp_path, monkeypatch):
    def start():
        recording = Recording(-20, -60, probes=[900], frames_every_ms=7)
        tissue = Tissue(load_model("luo_rudy1991"), Grid((1000,), 0.1), Diffusivity(0.1), recording=recording)
        tissue.stimulate(Stimulus(np.arange(15), 0, 2, 40))
        return tissue

    def save_and_die(saver, step, arrays):
        save(saver, step, arrays)
        saved.append(step)
        if len(saved) == 4:
            raise KeyboardInterrupt

    whole, resumed, save, saved = start(), start(), Saver.save, []
    whole.run(200)
    monkeypatch.setattr(Saver, "save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        start().run(200, checkpoints=Checkpoints(tmp_path, every_s=0))
    resumed.run(200, checkpoints=Checkpoints(tmp_path, every_s=0))
    assert all(a < b for a, b in itertools.pairwise(saved)), "No step was taken twice."
    assert_array_equal(resumed.beats().activation_ms, whole.beats().activation_ms)
    assert_array_equal(resumed.probes().values, whole.probes().values)
    assert_array_equal(resumed.frames().values, whole.frames().values)
