"""Currents under voltage clamp, against closed forms and SciPy's integrators."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.io import savemat
from scipy.linalg import expm, null_space
from scipy.optimize import brentq
from scipy.stats import multivariate_normal

import cardiuq
from cardiuq.clamp.settings import ClampSettings
from cardiuq.clamp.simulator import ClampSimulator

P = (2.26e-4, 0.0699, 3.45e-5, 0.05462, 0.0873, 8.91e-3, 5.15e-3, 0.03158, 0.1524)
EK = -88.357
NONE = np.empty((1, 0))
STEPS = [{"voltage": -80, "duration": 10}, {"voltage": 20, "duration": 200}, {"voltage": -60, "duration": 90}]
MARKOV = """[[model]]
ch.C = 1
ch.O = 0
ch.N = 0
[engine]
time = 0 in [ms] bind time
[membrane]
V = -80 in [mV] label membrane_potential
[ch]
use membrane.V
a = 0.05 * exp(0.04 * V)
b = 0.01 * exp(-0.03 * V)
dot(C) = b * O - a * C
dot(O) = a * C + 0.02 * N - (b + 0.3) * O
dot(N) = 0.3 * O - 0.02 * N
I = 2 * O * (V + 90) in [nA]
"""


def rates(v):
    """Return each gate's opening and closing rate."""
    return np.array([[P[0], P[6]], [P[2], P[4]]]) * np.exp(np.array([[P[1], -P[7]], [-P[3], P[5]]]) * v)


def steady(v):
    return rates(v)[0] / rates(v).sum(axis=0)


def stepped(segments, times):
    """Return the current and the chance that a channel is open, in closed form."""
    gates, start, found = steady(segments[0]["voltage"]), 0, np.empty((2, len(times)))
    for each in segments:
        v, rows = each["voltage"], times >= start - 1e-7
        course = steady(v) + (gates - steady(v)) * np.exp(
            -np.outer(np.r_[times[rows] - start, each["duration"]], rates(v).sum(axis=0))
        )
        found[:, rows] = np.outer([P[8] * (v - EK), 1], course[:-1].prod(axis=1))
        gates, start = course[-1], start + each["duration"]
    return found


def integrated(voltage, times, resistance=0.0):
    def current(t, gates):
        conductance = P[8] * gates.prod(axis=0)
        return conductance * (voltage(t) - EK) / (1 + resistance * conductance)

    def slopes(t, gates):
        opening, closing = rates(voltage(t) - resistance * current(t, gates))
        return opening * (1 - gates) - closing * gates

    start = steady(voltage(0))
    return current(times, solve_ivp(slopes, times[[0, -1]], start, "LSODA", times, rtol=1e-10, atol=1e-12).y)


def clamp(protocol, outputs=None, folder=None, seed=1, **keys):
    settings = ClampSettings.model_validate({"model": "beattie2018", "protocols": {"p": protocol}} | keys)
    return ClampSimulator(settings, {}, outputs, *[folder] * bool(folder), seed=seed)


def trace(protocol, **keys):
    tracer = clamp(protocol, **keys).tracers["p"]
    return tracer.time_ms, tracer.signals(NONE)[0]


@settings(max_examples=20)
@given(st.lists(st.tuples(st.floats(-120, 60), st.floats(0.03, 300)), min_size=1, max_size=5))
def test_steps_are_exact_and_samples_stay_on_their_grid_wherever_events_fall(pairs):
    segments = [{"voltage": v, "duration": round(t, 3)} for v, t in pairs]
    times, current = trace({"segments": segments, "dt": 0.7})

    assert_array_equal(times, 0.7 * np.arange(len(times)))
    assert_allclose(current, stepped(segments, times)[0], rtol=1e-7, atol=1e-10)


def test_a_step_that_ends_by_rounding_before_the_next_leaves_no_gap():
    assert 22159.6 + 1340.6 < 23500.2
    segments = [
        {"voltage": 40, "start": 22159.6, "duration": 1340.6},
        {"voltage": -40, "start": 23500.2, "duration": 5},
    ]
    tracer = clamp({"holding": -80, "segments": segments}).tracers["p"]

    assert tracer.voltage_mv[[221595, 221596, 235001, 235002]].tolist() == [-80, 40, 40, -40]
    assert len(tracer.commands[0].pieces) == 3


def test_ramps_sines_and_waveforms_agree_with_an_integrator(tmp_path):
    corners = np.array([[0, 50, 100, 150, 200, 250], [-80, 30, 10, 0, -40, -85]])
    pd.DataFrame({"time (s)": corners[0] / 1000, "V (mV)": corners[1]}).to_csv(
        tmp_path / "v.csv", index=False
    )
    sine = {"amplitude": 50, "omega": 0.03, "phase": 1}
    for segment, voltage in [
        ({"voltage": -80, "to": 40, "duration": 300}, lambda t: -80 + 0.4 * t),
        ({"voltage": -30, "sines": [sine], "duration": 300}, lambda t: -30 + 50 * np.sin(0.03 * t + 1)),
        ({"waveform": {"file": "v.csv"}}, lambda t: np.interp(t, *corners)),
    ]:
        times, current = trace({"holding": float(voltage(0)), "segments": [segment]}, folder=tmp_path)
        expected = integrated(voltage, times)
        assert_allclose(current, expected, atol=1e-4 * np.abs(expected).max())


def test_leak_adds_a_line_and_series_resistance_shifts_the_voltage():
    times, leaky = trace({"segments": STEPS, "leak": {"conductance": 0.01, "reversal": 5}})
    voltage = np.select([times < 9.99, times < 209.99], [-80, 20], -60)
    assert_allclose(leaky - stepped(STEPS, times)[0], 0.01 * (voltage - 5), atol=1e-9)

    ramp = {"voltage": -80, "to": 40, "duration": 1200}
    times, current = trace({"segments": [ramp], "series_resistance": 150})
    expected = integrated(lambda t: -80 + 0.1 * t, times, 150)
    assert_allclose(current, expected, atol=1e-3 * expected.max())
    assert np.abs(expected - integrated(lambda t: -80 + 0.1 * t, times)).max() > 0.05 * expected.max()


def test_a_markov_current_follows_its_matrix_exponential(tmp_path):
    def generator(v):
        a, b = 0.05 * np.exp(0.04 * v), 0.01 * np.exp(-0.03 * v)
        return np.array([[-a, b, 0], [a, -b - 0.3, 0.02], [0, 0.3, -0.02]])

    (tmp_path / "m.mmt").write_text(MARKOV)
    start = null_space(generator(-80))[:, 0] / null_space(generator(-80)).sum()
    keys = {"model": "m.mmt", "folder": tmp_path}

    times, current = trace({"holding": -80, "segments": [{"voltage": 10, "duration": 50}], "dt": 0.5}, **keys)
    assert_allclose(current, [200 * (expm(generator(10) * t) @ start)[1] for t in times], rtol=1e-8)

    times, current = trace({"segments": [{"voltage": -80, "to": 40, "duration": 120}]}, **keys)
    solved = solve_ivp(
        lambda t, y: generator(t - 80) @ y, (0, 120), start, t_eval=times, rtol=1e-9, atol=1e-12
    )
    assert_allclose(current, 2 * solved.y[1] * (times + 10), atol=1e-3 * current.max())


def test_a_current_of_a_cell_model_is_clamped_with_its_concentrations_held():
    """The time-independent potassium current of Luo and Rudy (1991), at its plateau: IKp."""
    _, current = trace(
        {"segments": [{"voltage": 20, "duration": 1}]}, model="luo_rudy1991", current="ikp.IKp"
    )
    reversal = 8314 * 310 / 96500 * np.log(5.4 / 145)
    assert_allclose(current, 0.0183 * (20 - reversal) / (1 + np.exp((7.488 - 20) / 5.98)), rtol=2e-3)


def test_the_activation_curve_and_time_constants_are_the_models_own():
    segments = [{"voltage": "sweep", "duration": 60_000}, {"voltage": 60, "duration": 0.5}]
    hold = {"holding": -80, "dt": 50, "segments": segments, "sweeps": list(range(-60, 21, 10))}
    flat = {"ikr.p6": 1e-9, "ikr.p8": 1e-9}  # Inactivation does not depend on voltage.
    runs = clamp(hold, ["v_half", "slope"], sets=flat).run(NONE)
    assert_allclose(
        runs.values[0], [brentq(lambda v: steady(v)[0] - 0.5, -80, 0), 1 / (P[1] + P[3])], rtol=0.01
    )

    tail = {"holding": 40, "segments": [{"voltage": "sweep", "duration": 300}], "sweeps": [-120]}
    runs = clamp(tail, ["tau_at_-120"], sets=flat | {"ikr.p5": 1e-4}, rate_limits=False).run(NONE)
    assert_allclose(runs.values[0], 1 / rates(-120).sum(axis=0)[0], rtol=1e-3)


def test_few_channels_have_the_binomial_mean_and_variance():
    segments, n = [{"voltage": -80, "duration": 1}, {"voltage": 0, "duration": 2e7}], 200
    times, current = trace({"segments": segments, "dt": 500, "channels": n})
    opened, p = current[times > 1e5] / (P[8] * -EK) * n, steady(0).prod()

    assert_allclose(opened, opened.round(), atol=1e-6)
    assert opened.mean() == pytest.approx(n * p, rel=0.01)
    assert opened.var() == pytest.approx(n * p * (1 - p), rel=0.03)


@pytest.mark.parametrize("n", [10**4, 10**6, 10**10])
def test_more_channels_tend_to_the_deterministic_current_as_one_over_their_root(n):
    times, current = trace({"segments": STEPS, "channels": n})
    expected, p = stepped(STEPS, times)
    scores = ((current / expected - 1) * np.sqrt(n * p / (1 - p)))[times > 30]
    assert 0.4 < np.sqrt(np.mean(scores**2)) < 2


def save(kind, folder, times, current):
    if kind == "csv":
        rows = "".join(f"{t / 1000:.4f};{i * 1000:.6f};fine\n" for t, i in zip(times, current, strict=True))
        (folder / "i.csv").write_text("Cell 1\n\nTime (s);Current (pA);Remarks\n" + rows.replace(".", ","))
    elif kind == "mat":
        savemat(folder / "i.mat", {"T": current[:, None]})
    elif kind == "nc":
        clock = {"time": ("time", times, {"units": "ms"})}
        xr.Dataset({"I": ("time", current * 1000, {"units": "pA"})}, clock).to_netcdf(folder / "i.nc")
    else:
        from pyabf.abfWriter import writeABF1

        writeABF1(current[None] * 1000, str(folder / "i.abf"), 10_000, "pA")
    return {"file": f"i.{kind}"} | ({"dt": 0.1} if kind == "mat" else {})


@pytest.mark.parametrize("kind", ["csv", "mat", "nc", "abf"])
def test_a_recording_is_read_in_its_own_units_and_its_spikes_are_masked(kind, tmp_path):
    times = 0.1 * np.arange(3000)
    current = stepped(STEPS, times)[0] + 0.01
    current[100:150] += 3
    current[2100:2150] -= 3
    simulator = clamp({"segments": STEPS, "recording": save(kind, tmp_path, times, current)}, folder=tmp_path)

    assert len(simulator.tracers["p"].recorded.kept) == 2900
    assert simulator.run(NONE)["rmse"][0] == pytest.approx(0.01, rel=0.03 if kind == "abf" else 1e-5)


def test_a_recording_of_another_length_is_refused(tmp_path):
    recording = save("mat", tmp_path, None, np.arange(9000.0))
    with pytest.raises(cardiuq.InputError, match=r"runs from 0 to 899\.9 ms"):
        clamp({"segments": STEPS, "recording": recording}, folder=tmp_path)


def test_the_kernels_likelihood_is_that_of_correlated_errors_with_gaps():
    recording = {"sd": 0.05, "correlation": 0.6, "dt": 2}
    simulator = clamp({"segments": STEPS, "recording": recording, "mask": 5})
    tracer = simulator.tracers["p"]
    kept = tracer.recorded.kept
    normal = multivariate_normal(
        stepped(STEPS, tracer.time_ms)[0, kept], 0.05**2 * 0.6 ** np.abs(kept - kept[:, None])
    )

    assert len(kept) < len(tracer.time_ms)
    assert simulator.run(NONE)["log_likelihood"][0] == pytest.approx(
        normal.logpdf(tracer.recorded.values[kept])
    )


def test_rates_get_log_priors_and_bounds_and_results_ignore_the_batch(tmp_path):
    content = {
        "simulator": {"kind": "clamp", "model": "beattie2018", "protocols": {"p": {"preset": "sine_wave"}}},
        "parameters": {name: {"sets": f"ikr.{name}"} for name in ("p1", "p2", "p9")},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(content))
    study = cardiuq.load_study(tmp_path / "s.yaml")
    points = study.space.sample(60, np.random.default_rng(1))
    runs, fastest = study.simulator.run(points), points[:, 0] * np.exp(60 * points[:, 1])

    assert study.space.log.tolist() == [True, False, True]
    assert_array_equal(runs.status == "rate_out_of_range", (fastest < 1.67e-5) | (fastest > 1000))
    assert_array_equal(runs.values, np.vstack([study.simulator.run(each[None]).values for each in points]))
