# How far does a drug prolong the action potential, given that its dose-response curves are uncertain?
seed: 1

simulator:
  kind: cell
  model: ohara2011
  protocols:
    control: {cycle_length: 1000, beats: 100}
    # Concentrations are in nM, as the IC50s are. `&drug` names the curves, and `*drug` repeats them.
    nM10:
      cycle_length: 1000
      beats: 100
      drug:
        concentration: 10
        blocks: &drug
          ikr.gKr:  {ic50: hERG_IC50, hill: hERG_h}
          ical.PCa: {ic50: ICaL_IC50, hill: ICaL_h}
    nM30:  {cycle_length: 1000, beats: 100, drug: {concentration: 30, blocks: *drug}}
    nM100: {cycle_length: 1000, beats: 100, drug: {concentration: 100, blocks: *drug}}
    nM300: {cycle_length: 1000, beats: 100, drug: {concentration: 300, blocks: *drug}}

# Assumed: an invented compound that blocks hERG and, five times more weakly, L-type calcium. Each IC50 is known
# to about 30%. For a real one, give `propagation` a table of samples: inputs: {table: IC50_samples.csv}.
parameters:
  hERG_IC50: {prior: lognormal, mean: 200, sd: 60}
  hERG_h:    {prior: lognormal, mean: 1, sd: 0.1}
  ICaL_IC50: {prior: lognormal, mean: 1000, sd: 300}
  ICaL_h:    {prior: lognormal, mean: 1, sd: 0.1}

outputs: [control.apd90, nM10.apd90, nM30.apd90, nM100.apd90, nM300.apd90]

propagation:
  samples: 512
  relative_to: control      # Adds each output's change, such as nM10.apd90_change.
  events:
    over_20_ms_at_30_nM: {output: nM30.apd90_change, above: 20}
