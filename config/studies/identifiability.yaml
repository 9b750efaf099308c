# Can a fit look right and be wrong? This follows Figure 3 of Whittaker et al. (2020), doi:10.1002/wsbm.1482.
# Made-up recordings of one current are fitted twice: under an action potential, and under a staircase.
seed: 1

simulator:
  kind: clamp
  model: identifiability/tentusscher2004_ikr.mmt
  rate_limits: false
  max_step: 0.05                  # The upstroke needs it, as the report's check of the solver shows.
  protocols:
    action_potential:
      segments: [{action_potential: {model: tentusscher2006}, duration: 400}]
      recording: {sd: 0.15, dt: 0.2}
    staircase: {preset: staircase, recording: {sd: 0.15, dt: 0.2}}

# Assumed: each constant is known to within a factor of three.
parameters:
  p1:  {sets: ikr.p1, prior: loguniform, low: 9, high: 81}
  p2:  {sets: ikr.p2, prior: loguniform, low: 2.3, high: 21}
  p3:  {sets: ikr.p3, prior: loguniform, low: 150, high: 1350}
  p4:  {sets: ikr.p4, prior: loguniform, low: 15, high: 135}
  p5:  {sets: ikr.p5, prior: loguniform, low: 3.3, high: 30}
  p6:  {sets: ikr.p6, prior: loguniform, low: 10, high: 90}
  p7:  {sets: ikr.p7, prior: loguniform, low: 3.8, high: 34.5}
  p8:  {sets: ikr.p8, prior: loguniform, low: 29, high: 264}
  p9:  {sets: ikr.p9, prior: loguniform, low: 8, high: 72}
  p10: {sets: ikr.p10, prior: loguniform, low: 1, high: 9}
  p11: {sets: ikr.p11, prior: loguniform, low: 20, high: 180}
  p12: {sets: ikr.p12, prior: loguniform, low: 6.7, high: 60}

identifiability:
  compare:
    action_potential: [action_potential]
    staircase: [staircase]
  starts: 10
  truths: 1
