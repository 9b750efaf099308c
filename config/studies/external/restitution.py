"""A stand-alone simulator: the action potential duration of the Mitchell-Schaeffer model under steady pacing.

    python3 restitution.py CELL.json CYCLE_LENGTH... > apd.json

It iterates the restitution map of Mitchell and Schaeffer (Bull. Math. Biol. 65, 767-793, 2003): after a
diastolic interval DI, APD = tau_close ln(h / h_min), where h = 1 - (1 - h_min) exp(-DI / tau_open) and
h_min = 4 tau_in / tau_out. Times are in ms.
"""

import json
import math
import sys
from pathlib import Path


def steady_apd(tau: dict[str, float], cycle_length: float) -> float:
    h_min = 4 * tau["in"] / tau["out"]
    apd = previous = cycle_length / 2
    for _ in range(500):
        interval = cycle_length - apd
        if interval <= 0:
            sys.exit(f"Block at a cycle length of {cycle_length:g} ms.")
        h = 1 - (1 - h_min) * math.exp(-interval / tau["open"])
        previous, apd = apd, tau["close"] * math.log(h / h_min)
    if abs(apd - previous) > 1e-6:
        sys.exit(f"Alternans at a cycle length of {cycle_length:g} ms.")
    return apd


if __name__ == "__main__":
    cell = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps({f"apd_{each}": steady_apd(cell["tau"], float(each)) for each in sys.argv[2:]}))
