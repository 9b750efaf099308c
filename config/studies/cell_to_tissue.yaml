# What do the cells that match the recordings predict for tissue?
# This runs the default study, then carries the region that it keeps to a cable.
extends: ventricular.yaml

propagation:
  inputs: region
  samples: 32
  simulator:
    kind: tissue
    model: ohara2011
    geometry: {box: [10], dx: 0.1}
    diffusivity: 0.154
    prepace: {cycle_length: 1000, beats: 500}   # Each node starts as the cell that was matched.
    probes: {mid: [5]}
    protocols:
      s1: {cycle_length: 1000, beats: 1}
  outputs: [cv, refractory_period, mid.apd90]
