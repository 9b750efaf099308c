# How many channels, and how much current, do an action potential's length and its beat-to-beat variability imply?
seed: 1

simulator:
  kind: cell
  model: tentusscher2006
  protocols:
    paced:
      cycle_length: 1000
      beats: 85
      window: 80                  # The last beats, which are measured.
      replicates: 5               # Cells in each run. Their scatter joins the implausibility.
      channels: {iks.IKs: n_Ks}

parameters:
  gKs:  {scales: iks.gKs, prior: loguniform, low: 0.4, high: 2}
  n_Ks: {prior: loguniform, low: 500, high: 50000}

# Invented, to show the method. stv is the short-term variability of APD90.
observations:
  apd90: {value: 315, sd: 2, discrepancy_sd: 2}
  stv:   {value: 2, sd: 0.1}

history_matching: {runs_per_wave: 30, max_waves: 4, audit_runs: 60}
