"""Protocols and statuses, against closed forms and SciPy's solvers."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from cardiuq.cell.describe import describe, starter
from cardiuq.cell.library import load_model
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator
from cardiuq.core.errors import InputError

HEADER = "[c]\nt = 0 bind time\npace = 0 bind pace\n"
PULSE = "[[protocol]]\n1 0 0.5 1000 0\n"
MODELS = {
    # Each stimulus adds about 100 mV, which leaks away; `slow` counts the stimuli, and `Cai` follows V.
    "leak": f"""[[model]]\nc.V = -80\nc.slow = 0\nc.Cai = 0\n{HEADER}tau = 50\ngrowth = 0\nslower = 2 * tau
dot(V) = 200 * pace - (V + 80) / (slower / 2) + growth * (V + 80)^2
dot(slow) = pace - slow / 20000
dot(Cai) = (V + 80) / 100 - Cai / 100
current = (V + 80) / tau\n{PULSE}""",
    "gate": f"""[[model]]\nc.V = 0\nc.h = 1\n{HEADER}tau_close = 150
dot(V) = h * V^2 * (1 - V) / 0.3 - V / 6 + 0.4 * pace
dot(h) = if(V < 0.13, (1 - h) / 120, -h / tau_close)\n{PULSE}""",
    "sine": f"""[[model]]\nc.V = -80\nc.w = 0\n{HEADER}period = 730\nomega = 6.283185307179586 / period
dot(V) = omega * w\ndot(w) = -omega * (V + 30)\n""",
    "kicked": f"""[[model]]\nc.V = -80\nc.sum = 0\n{HEADER}when = 150\nkick = 10
dot(V) = 200 * pace - (V + 80) / 150 + if(t > when and t < when + 0.1, 10 * kick, 0)
dot(sum) = cos(t / 100)\n{PULSE}""",
    "bumped": f"""[[model]]\nc.V = -80\nc.sum = 0\n{HEADER}
dot(V) = 200 * pace - (V + 80) / 50\ndot(sum) = exp(-((t - 777) / 0.5)^2)\n{PULSE}""",
    "singular": f"""[[model]]\nc.V = -80\n{HEADER}
dot(V) = 200 * pace - (V + 80) / 50 + 1e-9 * sin(V + 80) / (V + 80)\n{PULSE}""",
}
STEADY = {"cycle_length": 1000, "beats": 3}


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, text in MODELS.items():
        (folder / f"{name}.mmt").write_text(text)

    def simulator(model, outputs, sets=(), targets=None, **protocols):
        targets = targets or {name: Target("sets", (f"c.{name}",)) for name in sets}
        settings = CellSettings(model=f"{model}.mmt" if model in MODELS else model, protocols=protocols)
        return CellSimulator(settings, targets, outputs, folder)

    return simulator


def once(simulator):
    return simulator.run(np.empty((1, 0)))


def test_biomarkers_of_an_exponential_decay_have_their_closed_forms(build):
    tau = np.array([20.0, 50.0, 80.0])
    names = ["v_rest", "v_peak", "amplitude", "dvdt_max", "apd25", "apd90", "triangulation", "v_plateau"]

    runs = build("leak", names, ["tau"], p={"cycle_length": 2000, "beats": 2}).run(tau[:, None])

    height, apd90 = 200 * tau * (1 - np.exp(-0.5 / tau)), 0.5 + tau * np.log(10)
    plateau = -80 + height * np.exp(-(0.2 * apd90 - 0.5) / tau)
    expected = [-80, height - 80, height, 200, 0.5 - tau * np.log(0.75), apd90, tau * np.log(6), plateau]
    assert_allclose(runs.values, np.column_stack(np.broadcast_arrays(*expected)), atol=0.02)
    assert runs.units["dvdt_max"] == "mV/ms"


def test_the_calcium_transient_is_that_of_two_exponentials(build):
    runs = once(build("leak", ["ca_amplitude", "cad50"], p={"cycle_length": 3000, "beats": 1}))

    # 100 (x - x^2) for x = exp(-t / 100), from the middle of the stimulus.
    assert runs["ca_amplitude"] == pytest.approx(25, rel=1e-3)
    assert runs["cad50"] == pytest.approx(0.25 - 100 * math.log((1 - math.sqrt(0.5)) / 2), abs=0.05)


@pytest.mark.parametrize("dt", [0.3, 70.0])
@pytest.mark.parametrize("times", [[0], [100_000], [22_159.6, 23_500.2]])
def test_a_short_stimulus_fires_whenever_it_comes_and_samples_stay_on_their_grid(build, times, dt):
    traces = {"variables": ["c.V", "c.current", "c.t"], "dt": dt}

    runs = once(build("leak", ["apd90"], p={"times": times, "traces": traces}))

    time = runs.traces["c.V"].time_ms
    lift = 200 * 50 * (1 - np.exp(-np.minimum(time, 0.5) / 50)) * np.exp(-np.maximum(time - 0.5, 0) / 50)
    assert_array_equal(time, dt * np.arange(1000 // dt + 1))
    assert runs["apd90"] == pytest.approx(0.5 + 50 * math.log(10), abs=0.02)
    assert_allclose(runs.traces["c.V"].values[0], lift - 80, atol=0.01)
    assert_allclose(runs.traces["c.current"].values[0], lift / 50, atol=0.001)
    assert_allclose(runs.traces["c.t"].values[0], times[-1] + time)


def test_pacing_to_steady_state_reaches_the_sum_of_the_geometric_series(build):
    traces = {"variables": ["c.slow"]}

    runs = once(build("leak", ["apd90"], p={"cycle_length": 1000, "steady_state": True, "traces": traces}))
    hurried = once(build("leak", ["apd90"], p={"cycle_length": 1000, "steady_state": {"max_beats": 20}}))

    assert runs.traces["c.slow"].values[0, 0] == pytest.approx(0.5 / math.expm1(0.05), rel=1e-4)
    assert list(hurried.status) == ["no_steady_state"]


def test_protocols_change_constants_and_initial_states_on_top_of_parameters(build):
    targets = {"a": Target("scales", ("c.tau",)), "v0": Target("sets", ("c.V",))}
    one = {"cycle_length": 2000, "beats": 1}
    simulator = build(
        "leak",
        ["plain.v_rest", "moved.v_rest", "halved.apd90", "fixed.apd90", "derived.apd90"],
        targets=targets,
        plain=one,
        moved=one | {"sets": {"c.V": -75}},
        halved=STEADY | {"scales": {"c.tau": 0.5}},
        fixed=STEADY | {"sets": {"c.tau": 30}},
        derived=STEADY | {"scales": {"c.slower": 0.25}},
    )

    runs = simulator.run([[1.2, -83.0]])

    assert_allclose(runs.values[0], [-83, -75, *(0.5 + np.array([30, 36, 15]) * math.log(10))], atol=0.02)
    assert list(simulator.baseline) == [1, -80]


def test_a_model_that_beats_by_itself_gives_a_spontaneous_beat_and_its_cycle_length(build):
    names = ["cycle_length", "v_rest", "v_peak", "dvdt_max", "apd50"]
    for protocol in ({"spontaneous": True}, STEADY):
        runs = build("sine", names, ["period"], p=protocol).run([[730.0], [1900.0]])

        expected = [[period, -80, 20, 100 * math.pi / period, period / 2] for period in (730, 1900)]
        # An undamped oscillator never forgets an error, unlike a pacemaker; and a sine's upstroke is broad.
        assert_allclose(runs.values, expected, rtol=0.01)
        assert_allclose(runs["cycle_length"], [730, 1900], rtol=1e-4)


def test_explicit_time_is_followed_and_its_brief_events_are_not_stepped_over(build):
    traces = {"variables": ["c.V", "c.sum"], "dt": 100}

    runs = build("kicked", ["apd90"], ["when", "kick"], p={"times": [0], "traces": traces}).run([[850, 10]])

    decay = 200 * 150 * (1 - math.exp(-0.5 / 150)) * math.exp(-899.5 / 150)
    assert runs.traces["c.V"].values[0, 9] == pytest.approx(
        -80 + decay + 10 * math.exp(-49.95 / 150), abs=0.01
    )
    assert_allclose(runs.traces["c.sum"].values[0], 100 * np.sin(np.arange(11)), atol=0.05)


def test_a_brief_smooth_function_of_time_is_not_stepped_over(build):
    runs = once(build("bumped", ["apd90"], p={"times": [0], "traces": {"variables": ["c.sum"]}}))

    assert runs.traces["c.sum"].values[0, -1] == pytest.approx(0.5 * math.sqrt(math.pi), rel=1e-3)


def test_abnormal_beats_are_named_and_give_no_numbers(build):
    kicked = build("kicked", ["apd90", "v_peak"], ["when", "kick"], p={"times": [0]})
    leak = build("leak", ["apd90", "v_peak"], ["tau", "growth"], p=STEADY)

    for runs, expected in [
        (
            kicked.run([[50, 5], [150, 10], [600, 90]]),
            ["ok", "early_afterdepolarisation", "spontaneous_activity"],
        ),
        (
            leak.run([[50, 0], [0.1, 0], [5000, 0], [50, 1]]),
            ["ok", "no_action_potential", "no_repolarisation", "solver_failed"],
        ),
    ]:
        assert list(runs.status) == expected
        assert np.isfinite(runs.values[0]).all()
        assert np.isnan(runs.values[1:]).all()


def test_a_model_that_starts_on_any_zero_over_zero_point_runs(build):
    assert once(build("singular", ["apd90"], p=STEADY))["apd90"] == pytest.approx(
        0.5 + 50 * math.log(10), abs=0.02
    )


def gate_model(times, end):
    """Return each beat's start, time of upstroke, and APD90 (NaN without an action potential), from SciPy."""

    def rates(_, y, stimulus):
        v, h = y
        return [h * v * v * (1 - v) / 0.3 - v / 6 + stimulus, (1 - h) / 120 if v < 0.13 else -h / 150]

    state, beats = [0.0, 1.0], []
    for start, stop in zip(times, [*times[1:], end], strict=True):
        pieces = []
        for span, stimulus in (((0, 0.5), 0.4), ((0.5, stop - start), 0.0)):
            solved = solve_ivp(
                rates, span, state, "LSODA", args=(stimulus,), rtol=1e-9, atol=1e-12, dense_output=True
            )
            state, time = solved.y[:, -1], np.arange(*span, 0.01)
            pieces.append([time, solved.sol(time)[0]])
        time, v = np.hstack(pieces)
        peak = v.argmax()
        upstroke = time[np.diff(v).argmax() + 1]
        down = time[peak + (v[peak:] < 0.1 * v[peak] + 0.9 * v[0]).argmax()]
        beats.append((upstroke, down - upstroke if v[peak] > 0.5 > v[0] else np.nan))
    return beats


def test_s1_s2_restitution_and_refractory_period_agree_with_scipy(build):
    intervals = [200, 400, 450, 700]
    names = ["apd90_at_400", "apd90_at_450", "restitution_slope", "refractory_period"]
    protocol = {"cycle_length": 800, "beats": 1, "s2": intervals}

    runs = once(build("gate", names, p=protocol))

    ((_, first),) = gate_model([0], 800)
    (up_a, a), (up_b, b) = (gate_model([0, s2], s2 + 600)[1] for s2 in (400, 450))
    assert_allclose(runs.values[0, :2], [a, b], atol=0.05)
    assert runs["restitution_slope"] == pytest.approx((b - a) / (50 + up_b - up_a), abs=0.003)
    (period,) = runs["refractory_period"]
    assert period > first
    assert np.isnan(gate_model([0, period - 0.1], period + 400)[1][1])
    assert gate_model([0, period + 0.1], period + 400)[1][1] > 50
    assert list(once(build("gate", ["apd90_at_200"], p=protocol)).status) == ["no_capture"]


def test_dynamic_restitution_carries_each_rate_on_to_the_next(build):
    runs = once(
        build(
            "gate",
            ["apd90_at_800", "apd90", "restitution_slope"],
            p={"cycle_lengths": [800, 500], "beats": 4},
        )
    )

    beats = gate_model([0, 800, 1600, 2400, 3200, 3700, 4200, 4700], 5200)
    slow, fast = beats[3][1], beats[7][1]
    assert_allclose(runs.values[0], [slow, fast, (slow - fast) / (300 - slow + fast)], rtol=1e-3)


@pytest.mark.parametrize("beats", [8, 9])
def test_two_to_one_block_is_named_on_either_beat(build, beats):
    # Luo and Rudy's action potential lasts about 330 ms, so every other stimulus falls on its plateau.
    runs = once(build("luo_rudy1991", ["apd90"], p={"cycle_length": 250, "beats": beats}))

    assert list(runs.status) == ["block"]


def test_alternans_is_a_failure_unless_it_is_what_is_measured(build):
    strong = {"stimulus": {"amplitude": 0.4, "duration": 0.5}, "cycle_length": 350, "beats": 4}
    *_, (_, long), (_, short) = gate_model([0, 350, 700, 1050], 1400)

    both, alone = (once(build("gate", names, p=strong)) for names in (["apd90", "alternans"], ["alternans"]))

    assert (list(both.status), list(alone.status)) == (["alternans"], ["ok"])
    assert np.isnan(both["apd90"])
    assert alone["alternans"] == pytest.approx(abs(long - short), abs=0.1)


@pytest.fixture(scope="module")
def batch(build):
    targets = {name: Target("scales", (name,)) for name in ("ina.gNa", "ik1.gK1")}
    simulator = build("luo_rudy1991", ["apd90", "dvdt_max"], targets=targets, p=STEADY)
    points = 2 ** np.random.default_rng(0).uniform(-1, 1, (40, 2))
    points[::7] = [[np.nan, 1], [1e300, 1], [1, -50], [np.inf, 1], [1, -np.inf], [-1e4, 1]]
    return simulator, simulator.run(points)


@settings(max_examples=20)
@given(rows=st.lists(st.integers(0, 39), max_size=30))
def test_a_run_is_the_same_to_the_bit_in_any_batch_and_beside_cells_that_blow_up(batch, rows):
    simulator, whole = batch

    part = simulator.run(whole.points[rows])

    assert_array_equal(part.values, whole.values[rows])
    assert list(part.status) == list(whole.status[rows])
    assert list(whole.ok) == [row % 7 > 0 for row in range(40)]


def test_spare_outputs_and_traces_change_neither_values_nor_status(batch):
    simulator, plain = batch

    rich = simulator.with_voltage_traces().run(plain.points, spare=True)

    assert_array_equal(rich.select(plain.outputs).values, plain.values)
    assert list(rich.status) == list(plain.status)
    assert_allclose(rich.traces["voltage"].values[rich.ok, 0], rich["v_rest"][rich.ok])


def test_the_fingerprint_follows_the_experiment_and_not_the_outputs(build):
    def fingerprint(outputs=("apd90",), sets=("tau",), **changes):
        return build("leak", outputs, sets, p=STEADY | changes).fingerprint

    others = [fingerprint(beats=4), fingerprint(sets=["growth"]), fingerprint(scales={"c.tau": 2})]
    assert fingerprint(["v_peak"]) == fingerprint()
    assert len({fingerprint(), *others}) == 4


@pytest.mark.parametrize(
    ("outputs", "sets", "protocol", "message"),
    [
        (["APD90"], [], STEADY, "Did you mean 'apd90'"),
        (["apd100"], [], STEADY, "no output 'apd100'"),
        (["restitution_slope"], [], STEADY, "no output"),
        (None, ["taus"], STEADY, "Did you mean 'c.tau'"),
        (None, ["current"], STEADY, "changes in time"),
        (None, [], {"cycle_length": 0.4}, "Give every time in ms"),
        (None, [], STEADY | {"traces": {"variables": ["c.v"]}}, "Did you mean 'c.V'"),
        (None, [], STEADY | {"traces": {"variables": ["c.V"], "dt": 1e-6}}, "Raise dt"),
    ],
)
def test_a_mistake_is_named_with_its_key(build, outputs, sets, protocol, message):
    with pytest.raises(InputError, match=message) as error:
        build("leak", outputs, sets, p=protocol)
    assert error.value.key


def test_inspecting_and_starting_from_a_model():
    model = load_model("luo_rudy1991")

    assert "25.5 mV/ms for 2 ms" in describe(model)
    assert {"ina.gNa", "ik1.gK1"} <= set(starter(model).constants)


def test_a_chaotic_cell_gives_a_status_and_no_number(tmp_path):
    # Lorenz's system sets the time constant. Below rho = 1 it decays, and the APD has a closed form.
    lorenz = (
        "dot(x) = 0.01 * (y - x)\ndot(y) = (x * (rho - z) - y) / 1000\ndot(z) = (x * y - 8 / 3 * z) / 1000"
    )
    leak = "dot(V) = 200 * pace - (V + 80) / (50 + z)"
    text = f"[[model]]\nc.V = -80\nc.x = 1\nc.y = 1\nc.z = 1\n{HEADER}rho = 28\n{lorenz}\n{leak}\n{PULSE}"
    (tmp_path / "lorenz.mmt").write_text(text)
    settings = CellSettings(model="lorenz.mmt", protocols={"p": {"cycle_length": 1000, "beats": 300}})
    simulator = CellSimulator(settings, {"rho": Target("sets", ("c.rho",))}, ["apd90"], tmp_path)

    runs = simulator.run(np.array([[0.5, *np.linspace(28, 30, 15)]]).T)

    assert runs["apd90"][0] == pytest.approx(0.5 + 50 * math.log(10), abs=0.02)
    # Three chaotic beats can also look like alternans.
    assert set(runs.status[1:]) == {"irreproducible", "alternans"}
