"""Calibration that weighs points by their fit. `calibration.calibrate` is the way in.

A `target.Target` joins priors, a forward model (`forward`, `emulation`) and an observation model
(`likelihood`, `discrepancy`). Each method is an init and a step over plain arrays, run by `driver.drive`.
"""

VERSION = 1
"""Raise this with any change that alters the draws: results and checkpoints are keyed by it."""
