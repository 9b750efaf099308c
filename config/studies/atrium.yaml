# From a mesh and a few noisy activation times to the probability of re-entry under each ablation plan.
# The patient is virtual, so the truth is known. This is a research tool, not for clinical decisions.
seed: 1

simulator:
  kind: tissue
  model: corrado2016
  # For a real atrium with the data `uac`, this line becomes: geometry: {mesh: atrium.vtk, dx: 0.7}
  geometry: {atrium: 1, dx: 0.7}
  diffusivity: 0.25
  sets: {membrane.tau_close: 70, membrane.tau_open: 80}     # Short action potentials, as in remodelled tissue.
  regions:                                                  # Slow to recover, from the left lower vein to the valve.
    isthmus:
      line: {points: &isthmus [{uac: [0.87, 0.32]}, {uac: [0.87, 0]}], width: 10}
      scales: {membrane.tau_close: 2}
  shape: {population: 20, sd: 1, length: 15, modes: 4}      # Adds the parameters shape_1 to shape_4,
  fields:                                                   # and these add D_1 to D_8 and close_1 to close_3.
    D:     {scales: tissue.diffusivity, sd: 0.35, length: 30, modes: 8}
    close: {scales: membrane.tau_close, sd: 0.15, length: 40, modes: 3}
  probes: atrium_electrodes.csv
  protocols:
    sinus:                                                  # Paced from the coronary sinus.
      site: {sphere: {centre: {uac: [0.6, 0.05]}, radius: 4}}
      s2: [350]

parameters:                                                 # Each field's overall level.
  D:     {scales: tissue.diffusivity, prior: lognormal, mean: 1, sd: 0.2}
  close: {scales: membrane.tau_close, prior: lognormal, mean: 1, sd: 0.1}

outputs: ["*.lat", "*.lat_at_350"]                          # * stands for every probe.

# Draws a truth from the priors, and makes the observations from it. For a real patient, give `observations`.
synthetic: {seed: 1, sd: 2}

activation_map: {position_sd: 1}

history_matching: {runs_per_wave: 120, max_waves: 3, samples: 2500, audit_runs: 50}

calibration:
  method: eki
  emulator: {runs_per_round: 100, max_rounds: 1, check_runs: 30}
  cheap_level: {coarsen: 2, runs: 300}                      # The same tissue at twice the spacing.

prediction:                                                 # From a site that calibration never sees.
  protocols:
    roof: {site: {sphere: {centre: {uac: [0.25, 0.7]}, radius: 4}}}
  outputs: ["*.lat"]
  runs: 60
  numerical_runs: 0

ablation:
  runs: 32
  protocols:                                                # Re-entry counts if any of these sustains one.
    slow: {site: &near {sphere: {centre: {uac: [0.68, 0.1]}, radius: 3}}, burst: {cycle_length: 200, beats: 6}, duration: 2200}
    fast: {site: *near, burst: {cycle_length: 180, beats: 6}, duration: 2100}
  plans:
    roof:   {line: {points: [{uac: [0.12, 0.555]}, {uac: [0.88, 0.555]}], width: 1.5}}
    mitral: {line: {points: *isthmus, width: 1.5}}          # Across the isthmus, which the circuit needs.
    partial_mitral: {line: {points: [{uac: [0.87, 0.32]}, {uac: [0.87, 0.15]}], width: 1.5}}
