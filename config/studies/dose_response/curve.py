"""A Hill curve at five doses."""

from cardiuq.cell.drug import unblocked

DOSES = (0.1, 0.5, 1, 5, 10)


def simulate(parameters):
    return {f"dose{dose:g}": 1 - unblocked(dose, parameters["ic50"], parameters["hill"]) for dose in DOSES}
