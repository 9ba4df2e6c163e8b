"""A layout of places in few dimensions that keeps each one's neighbours.

The places are particles: neighbours attract, and all repel. A group that holds together in many
dimensions, where density is lost in the noise, then stands out as a dense one.
"""

import numpy as np
from scipy import sparse

from .measure import principal_axes
from .neighbours import Index

_NEIGHBOURS = 15  # at most; the j-th pulls with a strength of 1 / √j
_FEWEST = 7
_STEPS = 120
_MOMENTUM = 0.85
_RIVALS = 3  # random particles that stand for all the others in one step
_REPULSION = 4.0  # against the pull of all a particle's neighbours
_CORE = 1.5  # the squared distance within which the repulsion fades
_GATHERING = 1 / 4  # of the repulsion, for the first third of the steps, so that groups can form
_LEAK = 0.17  # of a real pattern's edges, at most, lead out of it
_APART = 3.5  # deviations between two real patterns' medians; an even cloud's halves have 2 to 3
_QUARTILES = 1.35  # deviations between them


def embed(index: Index, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """`(n, dim)`, from three places or more; and the neighbours. It is the same every time."""
    count = len(index.places)
    centred = index.places - index.places.mean(0)
    y = np.zeros((count, dim), np.float32)
    y[:, : centred.shape[1]] = centred @ principal_axes(centred, dim)[1]
    y /= y.std() or 1
    near = index.neighbours(min(_NEIGHBOURS, max(round(count**0.5 / 2), _FEWEST), count - 1))[1]
    ways, pull = _springs(near)
    velocity, ones = np.zeros_like(y), np.ones(dim, np.float32)
    random = np.random.default_rng(0)
    for step in range(_STEPS):
        stretch = ways @ y
        force = pull @ (stretch / (1 + np.square(stretch) @ ones)[:, None])
        repulsion = _REPULSION / _RIVALS * (_GATHERING if 3 * step < _STEPS else 1)
        rivals = y[random.permutation(count)]
        for shift in range(_RIVALS):
            away = y - np.roll(rivals, shift, 0)
            squared = np.square(away) @ ones
            force += away * (repulsion / ((_CORE + squared) * (1 + squared)))[:, None]
        velocity = _MOMENTUM * velocity + force * min(1, 2 - 2 * step / _STEPS)
        y += velocity
    return y.astype(float), near


def borne_out(
    labels: np.ndarray, near: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which of a layout's patterns touch among the places themselves, and which show there too.

    A layout can make clumps of an even cloud. A real pattern keeps most of its neighbours to
    itself, and lies well apart from the pattern with which it shares the most.
    """
    size = labels.max() + 1
    pairs = (labels[:, None] * size + labels[near]).ravel()
    links = np.bincount(pairs, minlength=size**2).reshape(size, size)
    shared = (links + links.T) * ~np.eye(size, dtype=bool)
    rows = np.bincount(labels)
    sure = np.zeros(size, bool)
    for one, other in enumerate(shared.argmax(1).tolist()):
        if rows[one] <= rows[other] and 0 < shared[one].sum() < 2 * _LEAK * links[one].sum():
            ours, theirs = places[labels == one], places[labels == other]
            way = ours.mean(0) - theirs.mean(0)
            quartiles = np.array(
                [np.quantile(each @ way, [0.25, 0.5, 0.75]) for each in (ours, theirs)]
            )
            deviation = (quartiles[:, 2] - quartiles[:, 0]).mean() / _QUARTILES
            sure[one] = quartiles[0, 1] - quartiles[1, 1] > _APART * deviation
    return shared > 0, sure


def _springs(near: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The matrices from positions to the ways along the edges, and from those to mean pulls."""
    count, each = near.shape
    strength = np.tile(np.arange(1.0, each + 1) ** -0.5, count)
    links = sparse.csr_array((strength, near.ravel(), np.arange(count + 1) * each), (count, count))
    edges = sparse.triu(links + links.T).tocoo()
    ends = np.column_stack([edges.row, edges.col]).ravel()
    signs = np.tile(np.array([1, -1], np.float32), edges.nnz)
    ways = sparse.csr_array((signs, ends, np.arange(edges.nnz + 1) * 2), (edges.nnz, count))
    total = np.bincount(ends, edges.data.repeat(2), count)
    shares = (-signs * edges.data.repeat(2) / total[ends]).astype(np.float32)
    return ways, sparse.csr_array((shares, ways.indices, ways.indptr), ways.shape).T.tocsr()
