"""Finding the voltage, the stimulus and the units in files as they are published."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

from cardiuq.cell.library import load_model
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator
from cardiuq.core.errors import InputError

# A membrane that is charged by 100 mV in 1 ms and leaks with a time constant of 50 ms.
AMPLITUDE = 100 * 50 * (1 - math.exp(-1 / 50))
APD90 = 1 + 50 * math.log(10)
UNITS = """
<units name="ms"><unit units="second" prefix="milli"/></units>
<units name="mV"><unit units="volt" prefix="milli"/></units>
<units name="percent"><unit units="dimensionless" multiplier="0.01"/></units>
"""
PULSE = """<piecewise><piece><ci>height</ci><apply><and/>
  <apply><geq/><ci>t</ci><ci>begin</ci></apply>
  <apply><leq/><apply><rem/><apply><minus/><ci>t</ci><ci>begin</ci></apply><ci>every</ci></apply><ci>width</ci></apply>
</apply></piece><otherwise><cn cellml:units="dimensionless">0</cn></otherwise></piecewise>"""


def cellml(version="1.0", time="ms", voltage="mV", name="V", tag="", begin_ms=100, pulse=PULSE):
    ms, mv = (1e-3 if time == "second" else 1), (1e-3 if voltage == "volt" else 1)
    space = f"http://www.cellml.org/cellml/{version}#"
    out, into = (
        ('interface="public"',) * 2
        if version == "2.0"
        else ('public_interface="out"', 'public_interface="in"')
    )
    pair = 'component_1="cell" component_2="drug"'
    connection = f"<connection {pair}>" if version == "2.0" else f"<connection><map_components {pair}/>"
    constants = {"rest": -80 * mv, "tau": 50 * ms, "height": 100 * mv / ms, "begin": begin_ms * ms}
    constants |= {"every": 800 * ms, "width": ms}
    declared = "".join(
        f'<variable name="{k}" units="dimensionless" initial_value="{v}"/>' for k, v in constants.items()
    )
    return f"""<model name="leak" xmlns="{space}" xmlns:cellml="{space}"
      xmlns:cmeta="http://www.cellml.org/metadata/1.0#">{UNITS}
    <component name="drug"><variable name="open" units="percent" initial_value="100" {out}/></component>
    <component name="cell">
      <variable name="t" units="{time}"/> <variable name="open" units="dimensionless" {into}/>
      <variable name="{name}" units="{voltage}" initial_value="{-80 * mv}" {tag}/>
      <variable name="charge" units="{voltage}" initial_value="0"/>
      <variable name="drive" units="dimensionless"/>{declared}
      <math xmlns="http://www.w3.org/1998/Math/MathML">
        <apply><eq/><ci>drive</ci>{pulse}</apply>
        <apply><eq/><apply><diff/><bvar><ci>t</ci></bvar><ci>charge</ci></apply><ci>drive</ci></apply>
        <apply><eq/><apply><diff/><bvar><ci>t</ci></bvar><ci>{name}</ci></apply><apply><plus/><ci>drive</ci>
          <apply><divide/><apply><times/><ci>open</ci><apply><minus/><ci>rest</ci><ci>{name}</ci></apply></apply>
          <ci>tau</ci></apply></apply></apply>
      </math></component>
    {connection}<map_variables variable_1="open" variable_2="open"/></connection></model>"""


def first_beat(folder, text, suffix=".cellml", protocol=(), **settings):
    (folder / f"model{suffix}").write_text(text)
    protocols = {"p": {"cycle_length": 1000, "beats": 1, **dict(protocol)}}
    simulator = CellSimulator(
        CellSettings(model=f"model{suffix}", protocols=protocols, **settings), folder=folder
    )
    runs = simulator.run(np.empty((1, 0)))
    return [runs[name][0] for name in ("v_rest", "amplitude", "dvdt_max", "apd90")]


LEAK = pytest.approx([-80, AMPLITUDE, 100, APD90], abs=0.02)


@pytest.mark.parametrize(
    "form",
    [
        {"version": "1.0"},
        {"version": "1.1", "time": "second"},
        {"version": "2.0", "time": "second", "voltage": "volt"},
        {"voltage": "dimensionless"},
        {"name": "phi", "tag": 'cmeta:id="membrane_voltage"'},
        {"begin_ms": 100_000},
        {"begin_ms": 0},
    ],
    ids=str,
)
def test_results_are_in_ms_and_mv_however_the_file_is_written(tmp_path, form):
    assert first_beat(tmp_path, cellml(**form)) == LEAK
    pulse = load_model("model.cellml", tmp_path).stimulus.pulse
    assert (pulse.duration, pulse.period) == pytest.approx((1, 800))


def test_a_protocols_stimulus_is_in_mv_per_ms_and_still_carries_its_charge(tmp_path):
    (tmp_path / "m.cellml").write_text(cellml(time="second", voltage="volt"))
    stimulus, traces = {"amplitude": 200, "duration": 0.5}, {"variables": ["cell.charge"]}
    protocols = {"p": {"cycle_length": 1000, "beats": 2, "stimulus": stimulus, "traces": traces}}

    runs = CellSimulator(CellSettings(model="m.cellml", protocols=protocols), folder=tmp_path).run(
        np.empty((1, 0))
    )

    assert runs["dvdt_max"] == pytest.approx(200, rel=1e-4)
    assert runs.traces["cell.charge"].values[0, -1] == pytest.approx(0.2)


def test_a_voltage_that_cannot_be_told_apart_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"simulator\.voltage to one of cell\.\w+, cell\.\w+"):
        first_beat(tmp_path, cellml(name="phi"))
    assert first_beat(tmp_path, cellml(name="phi"), voltage="cell.phi") == LEAK


def test_volts_without_a_unit_are_asked_about(tmp_path):
    text = cellml(voltage="volt").replace('units="volt" initial', 'units="dimensionless" initial')
    with pytest.raises(InputError, match="voltage_unit"):
        first_beat(tmp_path, text)
    assert first_beat(tmp_path, text, voltage_unit="V") == LEAK


def test_a_shaped_stimulus_must_be_replaced_by_the_protocols(tmp_path):
    ramp = cellml(pulse=PULSE.replace("<ci>height</ci>", "<apply><times/><ci>t</ci><ci>height</ci></apply>"))
    with pytest.raises(InputError, match=r"cell\.drive, is not one rectangular pulse"):
        first_beat(tmp_path, ramp)
    assert first_beat(tmp_path, ramp, protocol={"stimulus": {"amplitude": 100, "duration": 1}}) == LEAK


def test_the_stimulus_may_be_scaled_but_not_retimed_by_a_parameter(tmp_path):
    (tmp_path / "m.cellml").write_text(cellml())
    settings = CellSettings(model="m.cellml")

    runs = CellSimulator(settings, {"a": Target("scales", ("cell.height",))}, folder=tmp_path).run([[0.9]])

    assert runs["amplitude"] == pytest.approx(0.9 * AMPLITUDE, abs=0.01)
    with pytest.raises(InputError, match="times the file's stimulus"):
        CellSimulator(settings, {"a": Target("scales", ("cell.width",))}, folder=tmp_path)


RESCALED = """[[model]]
c.u = 0
[c]
t = 0 bind time
pace = 0 bind pace
Vm = -80 + 100 * u
    in [mV]
dot(u) = pace - u / 50
[[protocol]]
1 10 1 1000 0
"""


def test_a_voltage_that_is_a_rescaled_state_is_reported_in_mv(tmp_path):
    assert first_beat(tmp_path, RESCALED, ".mmt") == LEAK


def test_a_normalised_voltage_keeps_its_scale(tmp_path):
    text = RESCALED.replace("Vm = -80 + 100 * u\n    in [mV]\n", "")
    assert first_beat(tmp_path, text, ".mmt") == pytest.approx([0, AMPLITUDE / 100, 1, APD90], rel=1e-4)


def test_a_stimulus_written_in_time_is_found_beside_an_unused_pacing_variable(tmp_path):
    text = RESCALED.replace("= pace -", "= if(t % 300 >= 20 and t % 300 < 21, 1, 0) -")
    assert first_beat(tmp_path, text, ".mmt") == LEAK


def test_a_drive_that_is_not_understood_is_not_taken_for_spontaneous_beating(tmp_path):
    text = RESCALED.replace("= pace -", "= exp(-(t % 300 - 20)^2) -")
    with pytest.raises(InputError, match="depends on time, but no stimulus was found"):
        first_beat(tmp_path, text, ".mmt")


def test_an_embedded_script_never_runs(tmp_path):
    script = f"[[script]]\nopen({str(tmp_path / 'ran')!r}, 'w')\n"
    assert first_beat(tmp_path, RESCALED + script, ".mmt") == LEAK
    assert not (tmp_path / "ran").exists()


def test_a_quiet_model_without_a_stimulus_asks_for_one(tmp_path):
    text = RESCALED.partition("[[protocol]]")[0].replace("pace = 0 bind pace", "pace = 0")
    with pytest.raises(InputError, match="no stimulus and does not beat by itself"):
        first_beat(tmp_path, text, ".mmt")
    assert first_beat(tmp_path, text, ".mmt", {"stimulus": {"amplitude": 100, "duration": 1}}) == LEAK


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".mmt", RESCALED.replace("u / 50", "u / / 50"), "line 8"),
        (".mmt", RESCALED.replace("u / 50", "(" * 5000 + "u" + ")" * 5000), "nested too deeply"),
        (".mmt", "", "model"),
        (".cellml", cellml()[:-200], "XML"),
        (".cellml", cellml("1.1").replace("<component", "<import/><component", 1), "Flatten"),
        (".txt", RESCALED, "neither a built-in model"),
    ],
    ids=["syntax", "depth", "empty", "truncated", "imports", "suffix"],
)
def test_a_bad_file_gets_one_message(tmp_path, suffix, text, message):
    with pytest.raises(InputError, match=message):
        first_beat(tmp_path, text, suffix)


def test_a_model_is_read_where_the_home_directory_cannot_be_written(tmp_path):
    (tmp_path / "m.mmt").write_text(RESCALED)
    (tmp_path / "home").touch()
    unset = {
        key: value for key, value in os.environ.items() if key not in ("XDG_CACHE_HOME", "CARDIUQ_CACHE")
    }
    code = "from cardiuq.cell.library import load_model; print(load_model('m.mmt').voltage.variable)"

    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=unset | {"HOME": str(tmp_path / "home")},
        capture_output=True,
    )

    assert done.stdout.split() == [b"c.Vm"], done.stderr
