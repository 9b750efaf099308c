"""The Gaussian process as a scikit-learn regressor."""

from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from cardiuq.core.arrays import FloatArray
from cardiuq.gp.kernels import KERNELS, Kernel
from cardiuq.gp.likelihood import maximise_likelihood
from cardiuq.gp.model import Hyperparameters, Mean
from cardiuq.gp.posterior import Posterior


class GaussianProcess(RegressorMixin, BaseEstimator):
    """Regression of one output, with a length scale for each input, fitted by restricted likelihood.

    `kernel` is "matern52", "matern32" or "squared_exponential"; `mean` is "linear", "constant" or "zero".
    `nugget` is the noise variance as a share of the process variance, and `length_scales` are in the inputs'
    units; each is learned if None, and given length scales need a given nugget. Inputs need no rescaling.

    Fitting sets `length_scales_`, `nugget_`, `variance_`, `log_likelihood_` and `posterior_`.
    """

    def __init__(
        self,
        kernel: Kernel = "matern52",
        *,
        mean: Mean = "linear",
        nugget: float | None = None,
        length_scales: ArrayLike | None = None,
    ) -> None:
        self.kernel = kernel
        self.mean = mean
        self.nugget = nugget
        self.length_scales = length_scales

    def fit(self, X: ArrayLike, y: ArrayLike) -> GaussianProcess:
        x, values = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2, copy=True
        )
        values = values.astype(np.float64)
        self.posterior_ = Posterior(x, values, self._hyperparameters(x, values))
        self.length_scales_ = self.posterior_.hyperparameters.length_scales
        self.nugget_ = self.posterior_.hyperparameters.nugget
        self.variance_ = self.posterior_.process_variance
        self.log_likelihood_ = self.posterior_.log_likelihood
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False
    ) -> FloatArray | tuple[FloatArray, FloatArray]:
        """Return the mean and, if asked, the standard deviation or covariance of new runs, noise included."""
        check_is_fitted(self)
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        x = validate_data(self, X, dtype=np.float64, reset=False)
        mean = self.posterior_.mean(x)
        if return_cov:
            return mean, self.posterior_.covariance(x)
        return (mean, np.sqrt(self.posterior_.variance(x))) if return_std else mean

    def _hyperparameters(self, x: FloatArray, y: FloatArray) -> Hyperparameters:
        for name, known in (("kernel", KERNELS), ("mean", get_args(Mean))):
            if getattr(self, name) not in known:
                raise ValueError(f"{name} must be one of {known}, not {getattr(self, name)!r}.")
        if self.nugget is not None and not 0 < self.nugget < np.inf:
            raise ValueError("nugget must be above 0; 1e-10 suits an exact simulator.")
        if self.length_scales is None:
            return maximise_likelihood(x, y, kernel=self.kernel, mean=self.mean, nugget=self.nugget)
        lengths = np.broadcast_to(np.asarray(self.length_scales, dtype=float), x.shape[1])
        if self.nugget is None or not np.all(lengths > 0):
            raise ValueError("Given length_scales must be above 0, and need a given nugget.")
        return Hyperparameters(self.kernel, self.mean, lengths, self.nugget)
