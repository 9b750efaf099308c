# What a wrong model does to a calibration: the example of Brynjarsdottir and O'Hagan (2014).
# The simulator is x u. Reality is 0.66 u / (1 + u/20), so the true x is 0.66.
seed: 1

simulator: {kind: python, function: discrepancy/machine.py:simulate}
parameters:
  x: {prior: uniform, low: 0, high: 1.5}
observations: discrepancy/observations.csv      # 20 efforts, from 0.2 to 4

calibration:
  discrepancy:
    work:
      form: kennedy_ohagan
      inputs: &efforts {                        # The effort of every output, observed or predicted.
        u0.2: 0.2, u0.4: 0.4, u0.5: 0.5, u0.6: 0.6, u0.8: 0.8, u1: 1, u1.1: 1.1,
        u1.2: 1.2, u1.4: 1.4, u1.6: 1.6, u1.7: 1.7, u1.8: 1.8, u2: 2, u2.2: 2.2,
        u2.3: 2.3, u2.4: 2.4, u2.6: 2.6, u2.8: 2.8, u2.9: 2.9, u3: 3, u3.2: 3.2,
        u3.4: 3.4, u3.5: 3.5, u3.6: 3.6, u3.8: 3.8, u3.9: 3.9, u4: 4, u5: 5}

prediction:
  validation: discrepancy/validation.csv        # 7 efforts among those, and one beyond them

comparison:
  name: kennedy_ohagan
  models:
    no_discrepancy:
      calibration: {discrepancy: {}}
    orthogonal:
      calibration: {discrepancy: {work: {form: orthogonal, inputs: *efforts}}}
