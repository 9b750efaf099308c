# Which time constants and diffusivity are consistent with an S1-S2 study of a sheet of tissue?
# The observations are simulated from the point in tissue_truth.csv, with noise, so the answer is known:
#   cardiuq implausibility results/tissue config/studies/tissue_truth.csv -o truth.csv
seed: 1

simulator:
  kind: tissue
  model: corrado2016
  geometry: {box: [50, 25], dx: 0.25}
  diffusivity: 0.15
  prepace: {cycle_length: 700, beats: 8}      # The drive train, on single cells.
  ranks: 2
  probes: {near: [10, 5], far: [40, 20]}
  protocols:
    s1s2:
      site: {sphere: {centre: [0, 0], radius: 3}}
      s2: [500, 400, 340]                     # Coupling intervals. Where one blocks, the run fails.

parameters:
  tau_in:    {sets: membrane.tau_in,    prior: uniform, low: 0.15, high: 0.4}
  tau_out:   {sets: membrane.tau_out,   prior: uniform, low: 4,    high: 9}
  tau_open:  {sets: membrane.tau_open,  prior: uniform, low: 60,   high: 180}
  tau_close: {sets: membrane.tau_close, prior: uniform, low: 80,   high: 180}
  D:         {sets: tissue.diffusivity, prior: uniform, low: 0.06, high: 0.25}

# From scripts/make-tissue-observations: sd 1 ms for activation times and 2 ms for APDs. They come from this
# simulator, so there is no discrepancy. With real data, add at least the error from `cardiuq check --refine`.
observations: tissue_observations.csv

history_matching:
  runs_per_wave: 60
  max_waves: 4
  audit_runs: 60
