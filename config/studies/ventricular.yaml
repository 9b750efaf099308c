# Which conductances of a human ventricular model are consistent with real recordings?
# To make it your own, copy this file and change `model`, `parameters` and `observations`.
seed: 1

simulator:
  kind: cell
  model: ohara2011          # A built-in name (this one is endocardial), or a .cellml or .mmt file.
  protocols:
    # The recordings are taken to be at 1 Hz. Changing a conductance moves sodium for hundreds of beats,
    # and the action potential with it: after only 50, APD90 is still some 13 ms from where it settles.
    paced: {cycle_length: 1000, beats: 500}

# Each parameter multiplies a constant of the model; `cardiuq inspect ohara2011` lists them.
# Assumed: each lies between half and twice its published value, and halving is as likely as doubling.
parameters:
  gNa:   {scales: ina.gNa,     prior: loguniform, low: 0.5, high: 2}   # fast sodium
  gNaL:  {scales: inal.gNaL,   prior: loguniform, low: 0.5, high: 2}   # late sodium
  PCa:   {scales: ical.PCa,    prior: loguniform, low: 0.5, high: 2}   # L-type calcium
  gto:   {scales: ito.gto,     prior: loguniform, low: 0.5, high: 2}   # transient outward
  gKr:   {scales: ikr.gKr,     prior: loguniform, low: 0.5, high: 2}   # rapid delayed rectifier
  gKs:   {scales: iks.gKs,     prior: loguniform, low: 0.5, high: 2}   # slow delayed rectifier
  gK1:   {scales: ik1.gK1,     prior: loguniform, low: 0.5, high: 2}   # inward rectifier
  gNaCa: {scales: inaca.gNaCa, prior: loguniform, low: 0.5, high: 2}   # sodium-calcium exchanger
  PNaK:  {scales: inak.PNaK,   prior: loguniform, low: 0.5, high: 2}   # sodium-potassium pump
  Jup:   {scales: serca.Vmax,  prior: loguniform, low: 0.5, high: 2}   # uptake into the SR
  Jrel:  {scales: ryr.gain,    prior: loguniform, low: 0.5, high: 2}   # release from the SR

# The mean of human recordings from Szeged, with its standard error, from `cardiuq biomarkers`. So the study
# seeks the average cell, not the spread among cells.
# Assumed: even at its best the model may miss by 1 mV in v_rest, 5 mV in v_peak, 30 mV/ms in dvdt_max and
# 5 ms in each duration (the table's discrepancy_sd). Peak and upstroke get most room: they depend on how a
# cell is stimulated and on its neighbours, and the model is one isolated cell.
observations: ventricular_observations.csv

history_matching:
  runs_per_wave: 300
  max_waves: 6
  audit_runs: 800
  threshold: 3              # Rule out what misses any observation by over three standard deviations.
