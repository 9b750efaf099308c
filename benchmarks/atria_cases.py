"""Held-out errors of activation maps, beside other ways to interpolate, and of shapes."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from cardiuq.fields.activation import fit_activation
from cardiuq.fields.matern import Spde
from cardiuq.fields.settings import MapSettings
from cardiuq.fields.shapes import ShapeModel, aligned
from cardiuq.geometry.build import build_geometry
from cardiuq.geometry.settings import GeometrySettings

MAPS = {
    "clinical": ("openep/openep_mesh_2_dense.vtk", "LAT"),
    "FiberNet": ("fibernet/LA_model.vtk", "activation_times"),
}
HELD_OUT = 1500
ERRORS = [(1, 0), (1.5, 5), (1.5, 15)]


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


def real_atria(folder):
    first = {"mesh": "la_endo_1.pts", "data": {"uac": "la_endo_1_uac.npz"}}
    given = [first, *({"mesh": f"la_endo_{number}.npz"} for number in (2, 3, 4, 7))]
    return [build_geometry(GeometrySettings(**each, dx=1.0), folder / "roney_atlas") for each in given]


def left_out_shape(meshes, index, sd, length):
    """Return the noisy mesh's distance from the truth, the posterior mean's, and what the posterior expects.

    Each is a root mean square, once the two are aligned.
    """
    truth, rng = meshes[index], np.random.default_rng(index)
    error = Spde(truth, length, 2).sample(3, rng) if length else rng.normal(size=truth.points.shape)
    noisy = replace(truth, points=truth.points + sd * error / np.sqrt(np.mean(error**2)))
    found = ShapeModel.of(meshes[:index] + meshes[index + 1 :], noisy).posterior(sd, length)
    squares = [
        np.square(aligned(each, truth.points, truth.masses) - truth.points).sum(axis=1)
        for each in (noisy.points, found.mean)
    ]
    return np.sqrt(np.average([*squares, found.sd**2], axis=1, weights=truth.masses))
