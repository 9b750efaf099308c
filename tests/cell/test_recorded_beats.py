"""Measuring one recorded trace, against shapes whose biomarkers are known exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardiuq.cell.recorded_beats import measure
from cardiuq.cell.recordings import Recording

NAMES = ["v_rest", "v_peak", "dvdt_max", "apd50", "apd90"]


def beat(time, upstroke=20.0, length=300.0):
    """Rise from -80 to 20 mV as a half cosine over 1 ms, then fall as 20 - 100 (t / length)^2."""
    rise = -30 + 50 * np.sin(np.pi * np.clip(time - upstroke, -0.5, 0.5))
    return rise - 100 * np.clip((time - upstroke - 0.5) / length, 0, 1) ** 2


def exact(length=300.0):
    durations = {f"apd{percent}": 0.5 + length * np.sqrt(percent / 100) for percent in (50, 90)}
    return {"v_rest": -80, "v_peak": 20, "dvdt_max": 50 * np.pi} | durations


def train(time, lengths, period=500):
    return -80 + sum(beat(time, 20 + period * i, length) + 80 for i, length in enumerate(lengths))


def measured(time, voltage):
    return measure(Recording("cell", time, voltage), NAMES)


def pulse(time, start, length, height):
    return height * ((time >= start) & (time < start + length))


TIME = np.arange(0, 600, 0.02)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(upstroke=st.floats(0.5, 100), length=st.floats(30, 450), origin=st.floats(-1e4, 1e6))
def test_a_clean_beat_is_measured_wherever_it_lies(upstroke, length, origin):
    result = measured(TIME + origin, beat(TIME, upstroke, length))

    assert result.values == pytest.approx(exact(length), abs=0.02, rel=2e-3)
    assert result.upstroke_ms == pytest.approx(origin + upstroke, abs=0.02)


def test_samples_exactly_on_the_thresholds_give_the_right_durations():
    time = np.arange(200.0)
    voltage = np.interp(time, [0, 10, 11, 111], [-80, -80, 20, -80])  # -30 at 61 ms, -70 at 101 ms.

    values = measured(time, voltage).values

    assert (values["apd50"], values["apd90"]) == pytest.approx((50.5, 90.5))


def test_a_beat_that_starts_at_the_first_sample_is_counted():
    assert measured(TIME, beat(TIME, upstroke=0.5)).values == pytest.approx(exact(), rel=1e-3)


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("level", [-80, 0])
def test_a_flat_trace_has_no_action_potential(level, noise):
    result = measured(TIME, level + np.random.default_rng(1).normal(0, noise, len(TIME)))

    assert result.status == "no_action_potential"
    assert np.isnan(list(result.values.values())).all()


def test_a_stimulus_artefact_alone_is_no_action_potential():
    assert measured(TIME, -80 + pulse(TIME, 20, 2, 150)).status == "no_action_potential"


@pytest.mark.parametrize(("start", "length"), [(10, 2), (17, 2), (18.5, 0.5)])
@pytest.mark.parametrize("height", [30, 200, -100])
def test_an_artefact_before_the_upstroke_changes_nothing(start, length, height):
    voltage = beat(TIME) + pulse(TIME, start, length, height) + pulse(TIME, start + 500, length, height)

    assert measured(TIME, voltage).values == pytest.approx(exact(), rel=1e-3)


def test_a_slow_stimulus_does_not_raise_the_resting_level():
    foot = np.interp(TIME, [13, 19, 19.5, 20.5], [0, 25, 25, 0])

    assert measured(TIME, beat(TIME) + foot).values["v_rest"] == pytest.approx(-80, abs=0.01)


@pytest.mark.parametrize("step", [0.02, 0.1])
@pytest.mark.parametrize(("noise", "hum"), [(0.3, 0), (1.5, 0), (0.3, 2)])
def test_noise_is_no_afterdepolarisation_and_biases_little(step, noise, hum):
    time, rng = np.arange(0, 600, step), np.random.default_rng(2)
    traces = [
        beat(time, 60) + rng.normal(0, noise, len(time)) + hum * np.sin(np.pi * time / 10 + phase)
        for phase in np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ]

    results = [measured(time, trace) for trace in traces]

    assert {result.status for result in results} == {"ok"}
    # Far below the standard error of a typical set of cells. The crest of any hum counts as the peak.
    for name, bound in {
        "v_rest": 0.3,
        "v_peak": 1 + hum,
        "dvdt_max": 8,
        "apd50": 1 + 2 * hum,
        "apd90": 1,
    }.items():
        assert np.mean([result.values[name] for result in results]) == pytest.approx(exact()[name], abs=bound)


@pytest.mark.parametrize("noise", [0, 1.5])
def test_an_early_afterdepolarisation_is_named_through_noise(noise):
    hump = 25 * np.exp(-(((TIME - 240) / 20) ** 2))
    voltage = beat(TIME) + hump + np.random.default_rng(3).normal(0, noise, len(TIME))

    assert measured(TIME, voltage).status == "early_afterdepolarisation"


@pytest.mark.parametrize("noise", [0, 1])
def test_a_notch_and_dome_is_one_normal_beat(noise):
    shape = np.interp(TIME, [20, 21, 35, 130, 330], [-80, 30, -35, -10, -80])

    result = measured(TIME, shape + np.random.default_rng(4).normal(0, noise, len(TIME)))

    assert result.values["apd90"] == pytest.approx(130 + 200 * 59 / 70 - 20.5, abs=1.5)


@pytest.mark.parametrize(("start", "end", "length"), [(0, 1500, 260), (0, 1150, 280), (100, 1020, 280)])
def test_the_last_complete_beat_is_measured(start, end, length):
    time = np.arange(start, end, 0.02)

    assert measured(time, train(time, [300, 280, 260])).values == pytest.approx(exact(length), rel=1e-3)


def test_a_beat_that_never_ends_is_named_though_earlier_ones_did():
    time = np.arange(0, 2000, 0.1)

    assert measured(time, train(time, [300, 1e5])).status == "no_repolarisation"


def test_a_spontaneous_beat_starts_at_the_diastolic_minimum():
    time = np.arange(0, 2400, 0.1)
    voltage = np.interp(time % 1000, [0, 5, 305, 1000], [-50, 20, -70, -50])

    values = measure(Recording("cell", time, voltage), ["v_rest", "amplitude"], spontaneous=True).values

    assert values == pytest.approx({"v_rest": -70, "amplitude": 90}, abs=0.1)


def test_alternans_is_named():
    time = np.arange(0, 2500, 0.1)

    assert measured(time, train(time, [300, 250, 300, 250, 300])).status == "alternans"


def test_missing_samples_matter_only_within_the_beat():
    def without(start, end):
        return measured(TIME, np.where((start <= TIME) & (end > TIME), np.nan, beat(TIME)))

    assert without(400, 600).values == without(0, 5).values == pytest.approx(exact(), rel=1e-3)
    assert without(19, 21).status == without(0, 600).status == "missing_samples"


def test_unevenly_spaced_samples_are_measured():
    time = np.r_[0, 10, np.arange(19, 22, 0.01), np.arange(22, 600, 2)]

    assert measured(time, beat(time)).values == pytest.approx(exact(), rel=1e-3)
