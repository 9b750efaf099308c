"""What the built-in models promise to those who name their constants."""

import pytest
from numpy.testing import assert_array_equal

from cardiuq.cell.library import built_in_models, load_model
from cardiuq.cell.settings import CellSettings, Protocol, Target
from cardiuq.cell.simulator import CellSimulator


@pytest.mark.parametrize("name", built_in_models())
def test_every_built_in_model_has_a_depolarising_pulse_and_a_citation(name):
    model = load_model(name)

    assert model.voltage.variable == "membrane.V"
    assert model.stimulus_rate() > 0
    assert "doi:" in model.equations.meta["citation"]


def test_an_alias_changes_the_constant_that_it_stands_for():
    def run(conductance, potassium):
        protocol = Protocol(cycle_length=1000, beats=1, sets={potassium: 4})
        settings = CellSettings(model="maleckar2009", protocols={"paced": protocol})
        simulator = CellSimulator(settings, {"g": Target("sets", (conductance,))}, ["apd90"])
        return simulator.run(simulator.baseline * [[1], [0.5]])["apd90"]

    by_alias = run("it.gt", "cleft.Kb")

    assert_array_equal(by_alias, run("ito.gto", "extra.Ko"))
    assert by_alias[0] != by_alias[1]
