# How does uncertainty in one conductance show in the action potential?
# This follows Figure 3 of Mirams et al. (2016), J Physiol 594:6833.
seed: 1

simulator:
  kind: cell
  model: tentusscher2006    # Epicardial.
  protocols:
    # Panel A: the slow delayed rectifier as published, and 20% either way.
    published: {cycle_length: 1000, beats: 20}
    raised:    {cycle_length: 1000, beats: 20, scales: {iks.gKs: 1.2}}
    lowered:   {cycle_length: 1000, beats: 20, scales: {iks.gKs: 0.8}}
    # Panels B and C: a parameter's name in place of the number makes it act in that protocol alone.
    uniform:   {cycle_length: 1000, beats: 20, scales: {iks.gKs: gKs_uniform}}
    normal:    {cycle_length: 1000, beats: 20, scales: {iks.gKs: gKs_normal}}

parameters:
  gKs_uniform: {prior: uniform, low: 0.8, high: 1.2}
  gKs_normal:  {prior: normal, mean: 1, sd: 0.1}

# width90 is APD90 between the two crossings of its threshold. apd90 starts a little later, at the steepest rise.
outputs: [published.width90, raised.width90, lowered.width90, uniform.width90, normal.width90]

propagation: {samples: 1024}
