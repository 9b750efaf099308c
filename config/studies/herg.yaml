# The nine parameters of a hERG model, from 8 s of current under a sum of sines (Beattie et al. 2018).
seed: 1

simulator:
  kind: clamp
  model: beattie2018
  sets: {ikr.EK: -88.357}
  protocols:
    sine:
      preset: sine_wave
      # Made up from the published model. For a real one: {file: sine_wave.mat, dt: 0.1}
      recording: {sd: 0.025}
    action_potential:
      holding: -80
      segments: [{action_potential: {model: ohara2011}, duration: 500}]
      recording: {sd: 0.025, fit: false}      # Predicted, and never fitted.

# With no prior given, a rate's factor is log-uniform and its steepness uniform, within physical bounds.
parameters:
  p1: {sets: ikr.p1}
  p2: {sets: ikr.p2}
  p3: {sets: ikr.p3}
  p4: {sets: ikr.p4}
  p5: {sets: ikr.p5}
  p6: {sets: ikr.p6}
  p7: {sets: ikr.p7}
  p8: {sets: ikr.p8}
  p9: {sets: ikr.p9}

calibration:
  method: optimise
  optimise: {starts: 10, objective: likelihood}
