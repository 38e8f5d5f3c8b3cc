import numpy as np
import pytest
import torch
from scipy import sparse

from privguard.inspection.equations import gaussian
from privguard.inspection.equations.systems import Equations, OuterTerms, SparseTerms


def system(form, rng):
    """The terms, and the plain matrix that they stand for."""
    if form == "sparse":
        matrix = rng.normal(size=(60, 150)) * (rng.random((60, 150)) < 0.3)
        return SparseTerms(sparse.csr_array(matrix)), matrix
    layers = [(rng.normal(size=(150, width)), rng.normal(size=(150, 3))) for width in (12, 8)]
    matrix = np.hstack([np.stack([np.outer(*pair).ravel() for pair in zip(*layer, strict=True)]) for layer in layers]).T
    return OuterTerms([layers[0], (sparse.csr_array(layers[1][0]), layers[1][1])]), matrix


@pytest.mark.parametrize("form", ["sparse", "outer"])
@pytest.mark.parametrize(
    ("solver", "sketched", "tolerance"),
    [
        (gaussian.InRecordSpace, False, 1e-9),
        (gaussian.InEquationSpace, False, 1e-6),
        (gaussian.InEquationSpace, True, 0.1),
        (gaussian.Iterative, False, 0.3),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_each_solver_gives_the_textbook_posterior(form, solver, sketched, tolerance, device, monkeypatch):
    monkeypatch.setattr("privguard.inspection.equations.systems._CHUNK_VALUES", 4000)
    for module in ("cholesky", "systems"):
        monkeypatch.setattr(f"privguard.inspection.equations.{module}.WIDTH", 16)
    monkeypatch.setattr("privguard.inspection.equations.systems._DENSE_SHARE", 0.3)  # about half are fuller
    if sketched:
        monkeypatch.setattr(gaussian, "_MOST_EXACT_WORK", 0)
    rng = np.random.default_rng(0)
    terms, matrix = system(form, rng)
    sums, precision, mean = matrix @ (rng.random(150) < 0.5), rng.uniform(3, 6, 150), rng.random(150)
    covariance = np.linalg.inv(matrix.T @ matrix / 0.5 + np.diag(precision))
    posterior = solver(Equations(terms, sums, "exact", 0, 0.5), torch.device(device)).posterior(precision, mean, 0.5)
    np.testing.assert_allclose(posterior.mean, covariance @ (matrix.T @ sums / 0.5 + precision * mean), atol=1e-3)
    np.testing.assert_allclose(posterior.leverage, 1 - covariance.diagonal() * precision, atol=tolerance)


@pytest.mark.parametrize("form", ["sparse", "outer"])
@pytest.mark.parametrize("noise", [1e-6, 1e-3, 1, 1e3])
def test_single_floats_are_used_only_where_they_change_nothing(form, noise, monkeypatch):
    rng = np.random.default_rng(0)
    terms, matrix = system(form, rng)
    equations = Equations(terms, matrix @ (rng.random(150) < 0.5), "exact", 0, 0.5)
    prior = np.full(150, 4.0), np.full(150, 0.5)
    chosen = gaussian.InEquationSpace(equations).posterior(*prior, noise)
    monkeypatch.setattr(gaussian, "_MOST_ROUNDING", 0)
    double = gaussian.InEquationSpace(equations).posterior(*prior, noise)
    np.testing.assert_allclose([chosen.mean, chosen.leverage], [double.mean, double.leverage], atol=1e-4)
