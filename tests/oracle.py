"""The model, written out slowly in float64. It imports nothing from torchfoam."""

import numpy as np
from scipy import ndimage
from scipy.special import logsumexp, softmax
from scipy.stats import norm


def stream_weights(count, k=0.0, dt=1.0, weight=1.0):
    """What each row of a stream counts at its end."""
    dt, weight = np.broadcast_to(dt, count), np.broadcast_to(weight, count)
    age = dt.sum() - np.cumsum(dt)
    return weight * (np.exp(-k * age) * (1 - np.exp(-k * dt)) / k if k else dt)


def _terms(rows, x, bandwidth, weights):
    rows = np.asarray(rows, float).reshape(len(rows), -1)
    x = np.asarray(x, float).reshape(-1, rows.shape[1])
    bandwidth = np.broadcast_to(bandwidth, rows.shape[1])
    weights = np.ones(len(rows)) if weights is None else np.asarray(weights, float)
    offset = (rows - x[:, None]) / bandwidth
    scale = np.log(bandwidth * np.sqrt(2 * np.pi)).sum()
    return np.log(weights / weights.sum()) - (offset**2).sum(-1) / 2 - scale, offset / bandwidth


def log_density(rows, x, bandwidth=1.0, weights=None):
    return logsumexp(_terms(rows, x, bandwidth, weights)[0], axis=1)


def potential(rows, x, bandwidth=1.0, weights=None):
    return -np.exp(log_density(rows, x, bandwidth, weights))


def force(rows, x, bandwidth=1.0, weights=None):
    terms, slope = _terms(rows, x, bandwidth, weights)
    return (np.exp(terms)[..., None] * slope).sum(1)


def score(rows, x, bandwidth=1.0, weights=None):
    """The gradient of the log density."""
    terms, slope = _terms(rows, x, bandwidth, weights)
    return (softmax(terms, axis=1)[..., None] * slope).sum(1)


def conditional(rows, x, bandwidth, known):
    """For one row: the log marginal at its known cells, and the row with the rest at their mean."""
    width = np.broadcast_to(bandwidth, len(x))[known]
    terms = norm.logpdf(x[known], rows[:, known], width).sum(1) - np.log(len(rows))
    return logsumexp(terms), np.where(known, x, softmax(terms) @ rows)


def descend(rows, x, bandwidth=1.0, steps=1500):
    """Follow the gradient in short steps."""
    x = np.array(x, float).reshape(len(x), -1)
    for _ in range(steps):
        x += 0.3 * np.square(bandwidth) * score(rows, x, bandwidth)
    return x


def flood(rows, step=0.04):
    """Depth, position and barrier of each minimum of 2-D rows at bandwidth 1, by brute force."""
    axes = [np.arange(column.min() - 1, column.max() + 1, step) for column in rows.T]
    dents = [
        np.exp(-((axis[:, None] - column) ** 2) / 2)
        for axis, column in zip(axes, rows.T, strict=True)
    ]
    depth = dents[0] @ dents[1].T / len(rows) / (2 * np.pi)
    found = []
    for i, j in np.argwhere(depth == ndimage.maximum_filter(depth, 5)):
        low, high = 0.0, depth[i, j]
        for _ in range(16):  # the highest level at which its island holds deeper ground
            islands = ndimage.label(depth >= (low + high) / 2, np.ones((3, 3)))[0]
            joined = depth[islands == islands[i, j]].max() > depth[i, j]
            low, high = ((low + high) / 2, high) if joined else (low, (low + high) / 2)
        found.append((depth[i, j], axes[0][i], axes[1][j], depth[i, j] - low))
    return np.array(sorted(found, reverse=True))
