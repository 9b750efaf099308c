# Which of two human atrial models better follows the change of the action potential with rate?
# Each is fitted at three cycle lengths, and validated at two that it never saw.
seed: 1

simulator:
  kind: cell
  model: courtemanche1998
  # Assumed: 10 beats at each rate, each from the model's resting state, with about twice the threshold stimulus.
  protocols: &protocols
    cl500:  {cycle_length: 500, beats: 10, stimulus: &pulse {amplitude: 25, duration: 2}}
    cl600:  {cycle_length: 600, beats: 10, stimulus: *pulse}
    cl750:  {cycle_length: 750, beats: 10, stimulus: *pulse}
    cl1000: {cycle_length: 1000, beats: 10, stimulus: *pulse}
    cl2000: {cycle_length: 2000, beats: 10, stimulus: *pulse}

# Both models have these constants. Assumed: each lies between half and twice its published value.
parameters:
  gCaL: {scales: ical.gCaL, prior: loguniform, low: 0.5, high: 2}   # L-type calcium
  gKur: {scales: ikur.gKur, prior: loguniform, low: 0.5, high: 2}   # ultrarapid delayed rectifier
  gKr:  {scales: ikr.gKr,   prior: loguniform, low: 0.5, high: 2}   # rapid delayed rectifier
  gK1:  {scales: ik1.gK1,   prior: loguniform, low: 0.5, high: 2}   # inward rectifier

# The values of atrial_observations.csv, from Van Wagoner et al. (1999), with the errors assumed there.
observations:
  cl500.apd50:  {value: 93, sd: 9, discrepancy_sd: 10}
  cl750.apd50:  {value: 191, sd: 19, discrepancy_sd: 10}
  cl2000.apd50: {value: 170, sd: 17, discrepancy_sd: 10}
  cl500.apd90:  {value: 303, sd: 30, discrepancy_sd: 10}
  cl750.apd90:  {value: 387, sd: 39, discrepancy_sd: 10}
  cl2000.apd90: {value: 416, sd: 42, discrepancy_sd: 10}

calibration:
  method: mcmc
  mcmc: {particles: 400, ess: 400}
  predictive_draws: 400

prediction:
  validation:
    cl600.apd50:  {value: 134, sd: 13, discrepancy_sd: 10}
    cl1000.apd50: {value: 190, sd: 19, discrepancy_sd: 10}
    cl600.apd90:  {value: 352, sd: 35, discrepancy_sd: 10}
    cl1000.apd90: {value: 413, sd: 41, discrepancy_sd: 10}

comparison:
  name: courtemanche
  models:
    maleckar:
      simulator: {kind: cell, model: maleckar2009, protocols: *protocols}
