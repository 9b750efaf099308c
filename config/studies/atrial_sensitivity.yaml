# Which conductances of a human atrial model decide each feature of its action potential and calcium transient?
seed: 1

simulator:
  kind: cell
  model: courtemanche1998
  protocols:
    paced: {cycle_length: 1000, beats: 20}

# Every maximal conductance, pump and exchanger rate, and the two rates of the sarcoplasmic reticulum.
# Assumed: each is within 25% of its published value, independently of the others.
parameters:
  gNa:   {scales: ina.gNa,     prior: uniform, low: 0.75, high: 1.25}   # fast sodium
  gCaL:  {scales: ical.gCaL,   prior: uniform, low: 0.75, high: 1.25}   # L-type calcium
  gto:   {scales: ito.gto,     prior: uniform, low: 0.75, high: 1.25}   # transient outward
  gKur:  {scales: ikur.gKur,   prior: uniform, low: 0.75, high: 1.25}   # ultrarapid delayed rectifier
  gKr:   {scales: ikr.gKr,     prior: uniform, low: 0.75, high: 1.25}   # rapid delayed rectifier
  gKs:   {scales: iks.gKs,     prior: uniform, low: 0.75, high: 1.25}   # slow delayed rectifier
  gK1:   {scales: ik1.gK1,     prior: uniform, low: 0.75, high: 1.25}   # inward rectifier
  gNab:  {scales: inab.gNab,   prior: uniform, low: 0.75, high: 1.25}   # background sodium
  gCab:  {scales: icab.gCab,   prior: uniform, low: 0.75, high: 1.25}   # background calcium
  gNaCa: {scales: inaca.gNaCa, prior: uniform, low: 0.75, high: 1.25}   # sodium-calcium exchanger
  PNaK:  {scales: inak.PNaK,   prior: uniform, low: 0.75, high: 1.25}   # sodium-potassium pump
  gpCa:  {scales: ipca.gpCa,   prior: uniform, low: 0.75, high: 1.25}   # sarcolemmal calcium pump
  Jup:   {scales: serca.Vmax,  prior: uniform, low: 0.75, high: 1.25}   # uptake into the SR
  Jrel:  {scales: ryr.gain,    prior: uniform, low: 0.75, high: 1.25}   # release from the SR

outputs: [v_rest, v_peak, amplitude, dvdt_max, v_plateau, apd30, apd40, apd50, apd90, triangulation,
          ca_rest, ca_peak, ca_amplitude, cad50, cad90]

sensitivity:
  runs: 400
  rounds: 5                 # apd30 and apd40 jump, so half the runs go where the emulators are least sure.
  emulator: auto            # Fit a Gaussian process and a polynomial chaos to each output, and keep the better.
