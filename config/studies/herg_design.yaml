# Which 8 s of voltage clamp would say most about a hERG current?
seed: 1

simulator:
  kind: clamp
  model: beattie2018
  protocols:
    conventional:                 # Four activating steps, each with its tail current.
      holding: -80
      dt: 1
      segments: [{voltage: sweep, duration: 1200}, {voltage: -50, duration: 500}, {voltage: -120, duration: 300}]
      sweeps: [-40, -10, 20, 50]
    sine: {preset: sine_wave, dt: 1}

# Assumed: from cell to cell, rates and conductance vary by a factor of 2, and each steepness by 20%.
parameters:
  p1: {scales: ikr.p1, prior: loguniform, low: 0.5, high: 2}
  p2: {scales: ikr.p2, prior: loguniform, low: 0.8, high: 1.25}
  p3: {scales: ikr.p3, prior: loguniform, low: 0.5, high: 2}
  p4: {scales: ikr.p4, prior: loguniform, low: 0.8, high: 1.25}
  p5: {scales: ikr.p5, prior: loguniform, low: 0.5, high: 2}
  p6: {scales: ikr.p6, prior: loguniform, low: 0.8, high: 1.25}
  p7: {scales: ikr.p7, prior: loguniform, low: 0.5, high: 2}
  p8: {scales: ikr.p8, prior: loguniform, low: 0.8, high: 1.25}
  p9: {scales: ikr.p9, prior: loguniform, low: 0.5, high: 2}

protocol_design:
  sd: 0.025
  optimise: {like: conventional, steps: 12}
