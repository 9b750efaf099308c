"""Held-out errors of activation maps, beside a Euclidean Gaussian process and radial basis functions."""

import warnings

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from cardiuq.fields.activation import fit_activation
from cardiuq.fields.settings import MapSettings

MAPS = {
    "clinical": ("openep/openep_mesh_2_dense.vtk", "LAT"),
    "FiberNet": ("fibernet/LA_model.vtk", "activation_times"),
    "FiberNet, scarred": ("fibernet/LA_model.vtk", "activation_times_scar"),
}
HELD_OUT = 1500


def on_surface(method):
    def predict(mesh, x, y, new):
        return fit_activation(mesh, x, y, settings=MapSettings(method=method)).predict(new)

    return predict


def euclidean(mesh, x, y, new):
    kernel = ConstantKernel() * Matern(30.0, (1, 1e3), nu=1.5) + WhiteKernel(1e-2, (1e-6, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y).predict(new, return_std=True)


def radial(kernel):
    return lambda mesh, x, y, new: (RBFInterpolator(x, y, kernel=kernel)(new), np.nan)


METHODS = {
    "spde": on_surface("spde"),
    "eigen": on_surface("eigen"),
    "Euclidean GP": euclidean,
    "thin plate": radial("thin_plate_spline"),
    "linear RBF": radial("linear"),
}


def held_out(mesh, times, n_sites, seeds, methods=METHODS):
    """Return each method's root mean square error and 95% coverage, averaged over random choices of sites."""
    scores = {name: [] for name in methods}
    for seed in seeds:
        nodes = np.random.default_rng([n_sites, seed]).permutation(np.flatnonzero(np.isfinite(times)))
        seen, unseen = nodes[:n_sites], nodes[n_sites : n_sites + HELD_OUT]
        for name in methods:
            mean, sd = METHODS[name](mesh, mesh.points[seen], times[seen], mesh.points[unseen])
            errors = mean - times[unseen]
            scores[name].append([np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors) <= 1.96 * sd)])
    return {name: np.mean(found, axis=0) for name, found in scores.items()}
