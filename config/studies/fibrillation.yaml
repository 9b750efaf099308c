# How fast does a small uncertainty in the initial state grow, once re-entry breaks up?
# After Figure 4 of Mirams et al. (2016), J Physiol 594:6833. The paper gives no parameters, so these are our own.
seed: 1

simulator:
  kind: tissue
  model: bueno_orovio2008
  sets:
    # Steep restitution. The gates recover as soon as the plateau ends, so that very short diastolic intervals
    # conduct; the slow current is weaker and its gate recovers more slowly, so that APD falls fast at those intervals.
    ifi.theta_v_minus: 0.13
    ifi.tau_v1_minus: 8
    isi.theta_close: 0.13
    isi.tau_w2_minus: 60
    isi.tau_si: 3.1
    # A slow upstroke, as in fibrillating tissue. It shortens the waves, and lets a coarser grid resolve them.
    ifi.tau_fi: 0.4
    ifi.tau_v_plus: 5
  # Half an ellipsoid of a human left ventricle's size. The wall is about half as thick, to halve the cost.
  geometry:
    ellipsoid: {radii: [30, 30, 60], wall: 5}
    dx: 0.4
  diffusivity: 0.11
  ranks: 2
  probes: {apex: [0, 0, -58]}
  electrodes: {chest: [0, 80, -40]}
  protocols:
    reentry:
      cross_field: true     # One beat, then a shock across its tail: a single wave, turning about the apex.
      duration: 2200
      # 0.0583 is 5 mV, since this model's voltage is in units of 85.7 mV.
      perturb: {at: 400, amplitude: 0.0583, twins: 4}

# The report compares the twins with the run, whatever is listed here.
outputs: [sustained, phase_singularities, dominant_frequency]
