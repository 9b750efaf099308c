"""A run that leaves the range for which its precision was chosen."""

import cardiuq


def test_a_loaded_store_that_overflows_single_precision_still_gives_the_cells_duration():
    scales = {"serca.Vmax": 2, "inaca.gNaCa": 0.5, "inak.PNaK": 0.5}
    study = cardiuq.tissue_study(
        model="ohara2011",
        geometry={"box": [3], "dx": 0.1},
        diffusivity=0.154,
        prepace={"cycle_length": 1000, "beats": 300},
        probes={"mid": [2]},
        parameters={name: {"scales": name, "prior": "uniform", "low": 0.4, "high": 2} for name in scales},
        outputs=["mid.apd90"],
    )
    run = study.simulate({name: [value] for name, value in scales.items()})

    assert run["status"].item() == "ok"
    assert 180 < run["mid.apd90"].item() < 320
