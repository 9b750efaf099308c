import numpy as np
import pytest

from cardiuq.cell import lanes
from cardiuq.compiler import machine
from cardiuq.compiler.emit import Routine, hoist, row
from cardiuq.compiler.graph import substitute


@pytest.fixture(scope="session")
def compiled():
    """Return a function that compiles expressions of some inputs, and evaluates them on rows of values."""

    def evaluate(roots, inputs, values, cpu=None):
        graph, n = inputs[0].graph, len(inputs)
        roots = substitute(roots, {x: row(graph, i, static=x.static) for i, x in enumerate(inputs)})
        free = iter(range(n + len(roots), 10_000))
        static, routines = hoist([Routine(dict(enumerate(roots, n)))], free)
        cpu = cpu or machine.host()
        code = machine.MachineCode.link(machine.object_code({"f": [static, *routines]}, cpu), {})
        work, outputs = lanes.workspace(next(free)), n + np.arange(len(roots))
        return lanes.apply(code.address("f"), work, np.arange(n), np.array(values, float, order="C"), outputs)

    return evaluate


@pytest.fixture(scope="session", params=["this CPU", "any CPU"])
def cpu(request):
    return machine.host() if request.param == "this CPU" else machine.Cpu("generic", "")
