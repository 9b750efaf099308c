# A program of your own as the simulator. The observations are the program's results, rounded, at the values of
# Mitchell and Schaeffer (2003): tau_open = 120 ms and tau_close = 150 ms. The study should recover them.
seed: 1
simulator:
  kind: command
  command: [python3, external/restitution.py, cell.json, 1000, 300]
  templates: {cell.json: external/cell.json.template}
  results: stdout
  time_limit_s: 60
  units: {tau_open: ms, tau_close: ms, apd_1000: ms, apd_300: ms}
parameters:
  tau_open: {prior: uniform, low: 60, high: 240}
  tau_close: {prior: uniform, low: 100, high: 200}
observations:
  apd_1000: {value: 241.2, sd: 2}
  apd_300: {value: 185.9, sd: 2}
history_matching: {runs_per_wave: 40, max_waves: 4, audit_runs: 100}
