# Which conductances do the recordings of ventricular.yaml favour, and what do they predict of a drug?
extends: ventricular.yaml   # Its simulator, parameters and observations.

# Two short waves rule out most of the prior. The chains start in what is left.
history_matching: {runs_per_wave: 150, max_waves: 2, audit_runs: 100}

calibration:
  method: mcmc
  emulator: {runs_per_round: 100, max_rounds: 4}   # A run has 500 beats, and the chains need tens of thousands.

prediction:
  protocols:                # Neither was fitted.
    fast: {cycle_length: 500, beats: 500}
    blocked: {cycle_length: 1000, beats: 500, scales: {ikr.gKr: 0.5}}   # half of IKr blocked
  runs: 100                 # Simulate 100 draws, and emulate the rest.
  numerical_runs: 8
  outputs: [fast.apd90, blocked.apd90]
  discrepancy_sd: {fast.apd90: 5, blocked.apd90: 5}   # Assumed: as at 1 Hz without the drug.
  events:
    prolonged: {output: blocked.apd90, above: 420, status: [early_afterdepolarisation, no_repolarisation]}
  actions:                  # The utilities only illustrate the method.
    give: {utility: 1, events: {prolonged: -5}}
    withhold: {utility: 0}
