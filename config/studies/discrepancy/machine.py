"""The simple machine of Brynjarsdottir and O'Hagan (2014): work is efficiency times effort."""

EFFORTS = [step / 10 for step in range(1, 61)]


def simulate(parameters):
    return {f"u{effort:g}": parameters["x"] * effort for effort in EFFORTS}
