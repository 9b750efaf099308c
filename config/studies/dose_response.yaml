# Does a fit depend on where it starts? This follows Figure 8 of Whittaker et al. (2020), doi:10.1002/wsbm.1482.
seed: 1

simulator: {kind: python, function: dose_response/curve.py:simulate, units: {ic50: a.u.}}

parameters:
  ic50: {prior: loguniform, low: 1e-3, high: 1e3}    # A log prior is the transform: searches work in ln(IC50).
  hill: {prior: uniform, low: 0.1, high: 5}

# Made up from an IC50 of 1.2 and a slope of 0.85. For your own data, see `cardiuq hill`.
observations:
  dose0.1: {value: 0.127, sd: 0.05}
  dose0.5: {value: 0.449, sd: 0.05}
  dose1:   {value: 0.516, sd: 0.05}
  dose5:   {value: 0.827, sd: 0.05}
  dose10:  {value: 0.891, sd: 0.05}

calibration: {}

identifiability: {starts: 20}
