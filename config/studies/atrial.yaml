# Can a human atrial model follow the measured change of the action potential with rate?
# atrial_maleckar.yaml asks the same of another model.
seed: 1

simulator:
  kind: cell
  model: courtemanche1998
  # Assumed: 50 beats at each rate, each from the model's resting state, as in a short run of pacing at the
  # bench. This is no steady state: the model's concentrations drift for thousands of beats.
  protocols:
    cl500:  {cycle_length: 500, beats: 50}
    cl600:  {cycle_length: 600, beats: 50}
    cl750:  {cycle_length: 750, beats: 50}
    cl1000: {cycle_length: 1000, beats: 50}
    cl2000: {cycle_length: 2000, beats: 50}

# Each parameter multiplies a constant of the model; `cardiuq inspect courtemanche1998` lists them.
# Assumed: each lies between half and twice its published value, and halving is as likely as doubling.
parameters:
  gNa:   {scales: ina.gNa,     prior: loguniform, low: 0.5, high: 2}   # fast sodium
  gCaL:  {scales: ical.gCaL,   prior: loguniform, low: 0.5, high: 2}   # L-type calcium
  gto:   {scales: ito.gto,     prior: loguniform, low: 0.5, high: 2}   # transient outward
  gKur:  {scales: ikur.gKur,   prior: loguniform, low: 0.5, high: 2}   # ultrarapid delayed rectifier
  gKr:   {scales: ikr.gKr,     prior: loguniform, low: 0.5, high: 2}   # rapid delayed rectifier
  gKs:   {scales: iks.gKs,     prior: loguniform, low: 0.5, high: 2}   # slow delayed rectifier
  gK1:   {scales: ik1.gK1,     prior: loguniform, low: 0.5, high: 2}   # inward rectifier
  gNaCa: {scales: inaca.gNaCa, prior: loguniform, low: 0.5, high: 2}   # sodium-calcium exchanger
  PNaK:  {scales: inak.PNaK,   prior: loguniform, low: 0.5, high: 2}   # sodium-potassium pump

# APD50 and APD90 at each cycle length, from Van Wagoner et al. (1999).
# Assumed, since the digitised figure gives no errors: a standard error of 10%, and a discrepancy of 10 ms.
observations: atrial_observations.csv

history_matching:
  runs_per_wave: 500        # Many, since durations jump where a cell starts to alternate or fails.
  max_waves: 5
  threshold: 3              # Rule out what misses any observation by over three standard deviations.
