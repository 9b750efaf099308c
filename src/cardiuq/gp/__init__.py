"""Gaussian-process regression. `estimator.GaussianProcess` is its scikit-learn face."""
