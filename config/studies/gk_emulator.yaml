# An emulator from five runs, and a normal input carried through it.
# This follows Figure 5 of Mirams et al. (2016), J Physiol 594:6833.
seed: 1

simulator:
  kind: cell
  model: luo_rudy1991
  protocols:
    paced: {cycle_length: 1000, beats: 20}

parameters:
  # Assumed, since the paper gives no figures: the published 0.282 mS/cm^2, with a spread of 15%.
  gK: {sets: ik.gK, prior: normal, mean: 0.282, sd: 0.0423}

outputs: [apd90]

propagation:
  emulator: gp
  kernel: squared_exponential   # With normal inputs, this gives the mean and variance in closed form too.
  runs: 5
  design: latin_hypercube
  samples: 10000
  traces: false
