"""`cardiuq biomarkers`, from a simulator's traces back to the simulator's biomarkers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from cardiuq.cell.settings import CellSettings, Protocol, Target, Traces
from cardiuq.cell.simulator import CellSimulator
from cardiuq.cli import app
from cardiuq.core.errors import InputError
from cardiuq.core.tables import write_table


def biomarkers(*arguments):
    return CliRunner().invoke(app, ["biomarkers", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("model", ["luo_rudy1991", "courtemanche1998"])
def test_a_simulated_trace_gives_the_simulators_own_biomarkers(tmp_path, model):
    protocol = Protocol(cycle_length=600, beats=2, traces=Traces(variables=["membrane.V"], dt=0.01))
    simulator = CellSimulator(
        CellSettings(model=model, protocols={"paced": protocol}), {"g": Target("scales", ("ik1.gK1",))}
    )
    runs = simulator.run(np.array([[0.9], [1.0], [1.1]]))
    trace = runs.traces["membrane.V"]
    write_table(tmp_path / "cells.csv", {"time": trace.time_ms} | dict(zip("abc", trace.values, strict=True)))

    result = biomarkers(
        tmp_path / "cells.csv", "-o", tmp_path / "mean.csv", "--each", tmp_path / "each.csv", "-d", "apd90=5"
    )

    mean, each = pd.read_csv(tmp_path / "mean.csv", index_col="output"), pd.read_csv(tmp_path / "each.csv")
    assert "Averaged 3 of 3" in result.output
    assert len(mean) == 8
    assert mean.discrepancy_sd.sum() == mean.discrepancy_sd["apd90"] == 5
    for name in mean.index:
        # Samples 0.01 ms apart place the upstroke to that, and shave a little off its slope.
        assert_allclose(each[name], runs[name], atol=0.03, rtol=0.01 * (name == "dvdt_max"))
        assert mean.value[name] == pytest.approx(each[name].mean(), rel=1e-5)


@pytest.mark.parametrize(("output", "each"), [("cells", "each"), ("mean", "cells"), ("mean", "mean")])
def test_no_file_of_the_command_is_written_over_another(tmp_path, output, each):
    source = tmp_path / "cells.csv"
    source.write_text("precious")

    with pytest.raises(InputError, match=r"would replace|same file"):
        biomarkers(source, "-o", tmp_path / f"{output}.csv", "--each", tmp_path / f"{each}.csv")
    assert source.read_text() == "precious"
