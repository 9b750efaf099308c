"""The built-in models against their public CellML files, both solved by Myokit's CVODES."""

from dataclasses import dataclass, field
from importlib.resources import files

import myokit
import myokit.formats
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp


@dataclass(frozen=True)
class Public:
    """A CellML file, the names of its stimulus variables, and constants to set in it."""

    stem: str
    current: str = "membrane.i_Stim"
    amplitude: str = "stim_amplitude"
    duration: str = "stim_duration"
    period: str = "stim_period"
    ms_per_unit: float = 1
    sets: dict = field(default_factory=dict)


OHARA = (
    "ohara_rudy_2011_endo",
    "membrane.Istim",
    "i_Stim_Amplitude",
    "i_Stim_PulseDuration",
    "i_Stim_Period",
)
ISTIM = ("IstimAmplitude", "IstimPulseDuration", "IstimPeriod")
PUBLIC = {
    ("ohara2011", None): Public(*OHARA),
    ("ohara2011", "epi"): Public(*OHARA, sets={"environment.celltype": 1}),
    ("ohara2011", "mid"): Public(*OHARA, sets={"environment.celltype": 2}),
    ("tentusscher2006", None): Public("ten_tusscher_model_2006_epi"),
    ("tentusscher2006", "endo"): Public("ten_tusscher_model_2006_endo"),
    ("tentusscher2006", "mid"): Public("ten_tusscher_model_2006_M"),
    ("luo_rudy1991", None): Public("luo_rudy_1991", "membrane.I_stim"),
    ("courtemanche1998", None): Public("courtemanche_ramirez_nattel_1998", "membrane.i_st"),
    ("maleckar2009", None): Public("maleckar_model_2009", ms_per_unit=1000),
    ("bueno_orovio2008", None): Public("bueno_2007_epi", "membrane.i_stim", *ISTIM),
    ("bueno_orovio2008", "endo"): Public("bueno_2007_endo", "membrane.i_stim", *ISTIM),
    ("mitchell_schaeffer2003", None): Public("mitchell_schaeffer_2003", "J_stim.J_stim", *ISTIM),
}


def built_in(name, variant=None):
    model, protocol, _ = myokit.load(str(files("cardiuq.cell") / "models" / f"{name}.mmt"))
    for assignment in model.meta[f"variant_{variant}"].split(",") if variant else []:
        target, value = assignment.split("=")
        variable = model.get(target.strip())
        (variable.set_initial_value if variable.is_state() else variable.set_rhs)(float(value))
    return model, protocol


def published(shared, public):
    """Return the file's model, with its own pulse moved to time 0 and out of the equations."""
    model = myokit.formats.importer("cellml").model(str(shared / f"data/models/cellml/{public.stem}.cellml"))
    for name, value in public.sets.items():
        model.get(name).set_rhs(value)
    current = model.get(public.current)
    level, duration, period = (
        current.parent().get(name).eval() for name in (public.amplitude, public.duration, public.period)
    )
    current.set_rhs(0)
    current.set_binding("pace")
    return model, myokit.pacing.blocktrain(period, duration, level=level)


def solver(model, protocol):
    simulation = myokit.Simulation(model, protocol)
    simulation.set_tolerance(1e-12, 1e-10)
    return simulation


def states_at(model, protocol, times):
    log = solver(model, protocol).run(times[-1] * 1.001, log=myokit.LOG_STATE, log_times=times)
    return {name: np.asarray(values) for name, values in log.items()}


@pytest.mark.parametrize(("name", "variant"), [key for key in PUBLIC if key[0] != "bueno_orovio2008"])
def test_every_state_follows_the_public_file_for_two_beats(shared, name, variant):
    public = PUBLIC[name, variant]
    times = np.arange(0, 2000, 0.25)
    ours = states_at(*built_in(name, variant), times)
    theirs = np.array(list(states_at(*published(shared, public), times / public.ms_per_unit).values()))

    # Each of our states has a twin there, whatever its name. The solver's own error is below 1e-7.
    gaps = {state: np.abs(theirs - ours[state]).max(axis=1).min() / np.ptp(ours[state]) for state in ours}
    assert max(gaps.values()) < 1e-6, gaps


@pytest.mark.parametrize("variant", [None, "endo"])
def test_bueno_orovio_has_the_public_files_rates_along_two_beats(shared, variant):
    # Rates, not traces: CVODES errs by up to 1e-3 at this model's switches, whatever its tolerance.
    ours, our_pulse = built_in("bueno_orovio2008", variant)
    theirs, their_pulse = published(shared, PUBLIC["bueno_orovio2008", variant])
    states = np.transpose(list(states_at(ours, our_pulse, np.arange(0, 1400, 0.5)).values())).tolist()

    def rates(model, protocol):
        pace = protocol.head().level()
        return [model.evaluate_derivatives(state, {"pace": pace}) for state in states]

    assert ours.initial_values(True) == theirs.initial_values(True)
    assert our_pulse.head().duration() == their_pulse.head().duration()
    assert_allclose(rates(ours, our_pulse), rates(theirs, their_pulse), atol=1e-12)


@pytest.mark.parametrize(("scale", "apd90"), [(1.0, 305.9), (1.2, 292.2), (0.8, 322.7)])
def test_ten_tusscher_gives_the_public_files_duration_at_beat_20(scale, apd90):
    model, protocol = built_in("tentusscher2006")
    model.get("iks.gKs").set_rhs(0.392 * scale)
    times = np.arange(19000, 19500, 0.002)
    voltage = states_at(model, protocol, times)["membrane.V"]

    above = times[voltage > voltage[0] + 0.1 * (voltage.max() - voltage[0])]

    assert above[-1] - above[0] == pytest.approx(apd90, abs=0.1)  # The last digit of the figures.


def test_corrado_follows_the_papers_equations():
    def slopes(_, state, stimulus):
        v, h = state
        gate = (1 - h) / 120 if v <= 0.13 else -h / 150
        return [h * v * (v - 0.13) * (1 - v) / 0.3 - (1 - h) * v / 6 + stimulus, gate]

    times = np.arange(1, 900, 0.5)
    pulse = solve_ivp(slopes, (0, 1), [0, 1], args=(0.4,), rtol=1e-11, atol=1e-13)
    beat = solve_ivp(slopes, (1, 900), pulse.y[:, -1], args=(0,), t_eval=times, rtol=1e-11, atol=1e-13)

    assert beat.y[0].max() > 0.99
    assert_allclose(list(states_at(*built_in("corrado2016"), times).values()), beat.y, atol=1e-5)


def test_corrado_tends_to_its_closed_form_duration_as_the_time_scales_part():
    model, protocol = built_in("corrado2016")
    tau_in, tau_out = 0.0003, 0.006
    model.get("membrane.tau_in").set_rhs(tau_in)
    model.get("membrane.tau_out").set_rhs(tau_out)
    model.get("membrane.V").set_initial_value(0.5)
    times = np.arange(0, 500, 0.01)

    excited = times[states_at(model, protocol, times)["membrane.V"] > 0.13]

    # The plateau ends when h has decayed to the fold of the nullcline of V. The delay in leaving the fold
    # shrinks as (tau_out / tau_close)^(2/3).
    h_min = 1 / (1 + tau_out / (4 * tau_in) * (1 - 0.13) ** 2)
    assert np.ptp(excited) == pytest.approx(150 * np.log(1 / h_min), rel=0.003)


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("ohara2011", "ohara-2011"),
        ("tentusscher2006", "tentusscher-2006"),
        ("courtemanche1998", "courtemanche-1998"),
        ("maleckar2009", "maleckar-2009"),
    ],
)
def test_a_constant_shared_with_myokits_version_has_the_same_value(shared, name, stem):
    theirs = myokit.load_model(str(shared / f"data/models/mmt/{stem}.mmt"))
    ours = [constant for constant in built_in(name)[0].variables(const=True) if "desc" in constant.meta]
    pairs = [(constant.meta.get("alias", constant.qname()), constant) for constant in ours]
    # Myokit's versions have their own stimulus and default cell type, and a corrected pump.
    differing = {"stimulus.amplitude", "cell.mode", "inak.H"}
    values = {key: ours.eval() for key, ours in pairs if theirs.has_variable(key) and key not in differing}

    assert len(values) >= 14
    assert values == pytest.approx({key: theirs.get(key).eval() for key in values})
