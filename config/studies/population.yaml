# A population of ventricular models that varies as real human cells do.
seed: 1

simulator:
  kind: cell
  model: ohara2011
  protocols:
    paced: {cycle_length: 1000, beats: 20}   # Assumed: a short run at 1 Hz, which is no steady state.

# Assumed: from cell to cell, each lies between a quarter of its published value and four times it.
parameters:
  gNa:   {scales: ina.gNa,     prior: loguniform, low: 0.25, high: 4}   # fast sodium
  gNaL:  {scales: inal.gNaL,   prior: loguniform, low: 0.25, high: 4}   # late sodium
  PCa:   {scales: ical.PCa,    prior: loguniform, low: 0.25, high: 4}   # L-type calcium
  gKr:   {scales: ikr.gKr,     prior: loguniform, low: 0.25, high: 4}   # rapid delayed rectifier
  gKs:   {scales: iks.gKs,     prior: loguniform, low: 0.25, high: 4}   # slow delayed rectifier
  gK1:   {scales: ik1.gK1,     prior: loguniform, low: 0.25, high: 4}   # inward rectifier

population:
  match: distribution
  size: 200
  # The Szeged recordings of ventricular.yaml: the 56 of 58 that can be measured. With the recordings at hand,
  # give `cells: cells.csv` from `cardiuq biomarkers --each` in place of these statistics.
  spread:
    cells: 56
    outputs:
      apd40: {mean: 197.1, sd: 48.6}
      apd90: {mean: 284.0, sd: 56.7}
      dvdt_max: {mean: 303.7, sd: 114.3}
    correlations:
      - {between: [apd40, apd90], value: 0.956}
      - {between: [apd40, dvdt_max], value: -0.010}
      - {between: [apd90, dvdt_max], value: 0.029}
  outputs: [apd40, apd90, dvdt_max]
