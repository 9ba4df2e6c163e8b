"""The definition of every kernel, in torch, for any device. Derivatives come from autograd."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from . import fields as f
from .fields import Dents, Lattice
from .spline import BASIS


def rows_at_once(width: int, like: Tensor) -> int:
    """How many rows of `width` temporary numbers each to work on at a time."""
    return max(1, (1 << 20 if like.is_cpu else 1 << 25) // max(width, 1))


def extent(x: Tensor) -> list[list[float]]:
    """The least and the greatest value of each column. A NaN shows in at least one."""
    return torch.stack(torch.aminmax(x, dim=0)).tolist()


def wrap(x: Tensor, frame: Tensor) -> Tensor:
    """Bring the periodic axes into their range, in float64."""
    period = frame[f.PERIOD]
    turns = ((x.detach() - frame[f.LOW]) / period).floor()
    return x - torch.where(period > 0, turns * period, 0)


def nearest_image(offset: Tensor, period: Tensor) -> Tensor:
    """The shortest offset that equals `offset` on the periodic axes."""
    return offset - torch.where(period > 0, (offset.detach() / period).round() * period, 0)


def _stencil(
    values: Tensor, frame: Tensor, x: Tensor, tables: Tensor, margin: int
) -> tuple[Tensor, Tensor]:
    """Flat indices and weights of each row's stencil. One that does not fit has weight 0."""
    width = tables.shape[-1]
    index = torch.arange(1, device=x.device).expand(len(x), 1)
    weights = torch.ones_like(index, dtype=torch.float64)
    start = x.double() * frame[f.SCALE] - frame[f.ORIGIN] - (width // 2 - 1)
    for axis, size in enumerate(values.shape):
        u = start[:, axis, None]
        fits = (u >= margin) & (u < size - margin - width + 1)
        u = torch.where(fits, u, 0)
        first = u.detach().floor()
        t, table = u - first, tables[axis]
        along = (((table[3] * t + table[2]) * t + table[1]) * t + table[0]) * fits
        nodes = first.long() + torch.arange(width, device=x.device)
        index = (index[:, :, None] * size + nodes[:, None]).flatten(1)
        weights = (weights[:, :, None] * along[:, None]).flatten(1)
    return index, weights


def splat(lattice: Lattice, x: Tensor, weight: Tensor | float, margin: int) -> None:
    """Add, in place, each row's weighted stencil if it keeps `margin` ≥ 1 from the edges."""
    values, frame, tables = lattice.values, lattice.frame, lattice.tables
    weight = torch.as_tensor(weight, dtype=torch.float64, device=x.device).expand(len(x))
    step = rows_at_once(tables.shape[-1] ** x.shape[1], x)
    for rows, scale in zip(x.split(step), weight.split(step), strict=True):
        index, weights = _stencil(values, frame, rows, tables, margin)
        values.view(-1).index_add_(0, index.flatten(), (weights * scale[:, None]).flatten())


def blur(values: Tensor, taps: Tensor) -> Tensor:
    """Convolve each axis with its taps. `values` is zero within their radius of every edge.

    The zeros let each axis be treated as a stride through the flat array. `values` is used up.
    """
    source, radius = values.view(-1), taps.shape[1] // 2
    for along, stride in zip(taps, values.stride(), strict=True):
        result = source * along[radius]
        for tap in range(1, radius + 1):
            result[tap * stride :].addcmul_(source[: -tap * stride], along[radius + tap])
            result[: -tap * stride].addcmul_(source[tap * stride :], along[radius - tap])
        source = result
    return source.view_as(values)


def height(lattice: Lattice, x: Tensor) -> Tensor:
    """The lattice's height at each row."""
    tables = BASIS.to(x.device, copy=True).expand(x.shape[1], 4, 4)
    index, weights = _stencil(lattice.values, lattice.frame, wrap(x, lattice.frame), tables, 0)
    heights = (lattice.values.view(-1)[index] * weights).sum(1) * lattice.gain
    return torch.where(x.isnan().any(1), math.nan, heights)


def dent_log_height(dents: Dents, x: Tensor) -> Tensor:
    """The log height of the dents at each row, from exact differences."""
    bandwidth = dents.frame[f.BANDWIDTH]
    period = dents.frame[f.PERIOD] / bandwidth
    centre, weight, variance = dents.table[:, :-2], dents.table[:, -2], 1 + dents.table[:, -1]
    z = (x / bandwidth).clamp(-f.FARTHEST, f.FARTHEST)
    offset = nearest_image(z[:, None] - centre / bandwidth, period)
    terms = (weight * dents.gain).log() - 0.5 * x.shape[1] * variance.log()
    terms = terms - 0.5 * offset.square().sum(-1) / variance
    for axis, images in dents.images:
        shift = torch.arange(-images, images + 1, device=x.device) * period[axis]
        farther = shift * (shift + 2 * offset[..., axis, None])
        terms = terms + (-0.5 * farther / variance[:, None]).logsumexp(-1)
    top = terms.detach().amax(1)  # `logsumexp` alone gives a wrong gradient far from the dents
    return top + (terms - top[:, None]).logsumexp(1)


def _differentiate(
    function: Callable[[Tensor], Tensor], x: Tensor, orders: tuple[int, ...], width: int
) -> list[Tensor]:
    """These derivatives of a function of rows, a bounded number of rows at a time."""
    parts, order = [], max(orders)
    with torch.inference_mode(False), torch.set_grad_enabled(order > 0):
        for rows in x.detach().split(rows_at_once(width, x)):
            rows = rows.to(torch.float64, copy=True).requires_grad_(order > 0)
            part = [function(rows)]
            if order > 0:
                part += torch.autograd.grad(part[0].sum(), rows, create_graph=order > 1)
            if order > 1:
                second = [torch.autograd.grad(g, rows, retain_graph=True) for g in part[1].sum(0)]
                part.append(torch.stack([row for (row,) in second], 1))
            parts.append([part[each].detach().to(x.dtype) for each in orders])
    return [torch.cat(each) for each in zip(*parts, strict=True)]


def gather(lattice: Lattice, x: Tensor, orders: tuple[int, ...]) -> list[Tensor]:
    """The height (order 0), its gradient (1) or its Hessian (2), in the dtype of `x`."""
    return _differentiate(lambda rows: height(lattice, rows), x, orders, 4 ** x.shape[1])


def log_sum(dents: Dents, x: Tensor, orders: tuple[int, ...]) -> list[Tensor]:
    """The log height (order 0) or its gradient (1), at float64 rows."""
    return _differentiate(lambda rows: dent_log_height(dents, rows), x, orders, dents.table.numel())


def log_height_and_score(
    field: Lattice | Dents, x: Tensor, gather: Callable[..., list[Tensor]] = gather
) -> tuple[Tensor, Tensor]:
    """The log height and the score at float64 rows. Flat ground has −inf and 0."""
    if isinstance(field, Dents):
        log_height, gradient = log_sum(field, x, (0, 1))
        return log_height, field.frame[f.BANDWIDTH] * gradient
    value, gradient = gather(field, x, (0, 1))
    live = value > f.FLOOR
    score = field.frame[f.BANDWIDTH] * gradient / value[:, None]
    return torch.where(live, value.log(), -math.inf), torch.where(live[:, None], score, 0)


def descend(
    field: Lattice | Dents,
    x: Tensor,
    log_height_and_score: Callable[..., tuple[Tensor, Tensor]] = log_height_and_score,
) -> tuple[Tensor, Tensor]:
    """Roll a particle from each row to rest. Returns the positions and which came to rest.

    Each step follows the score, so the paths are those of eq. 1. Its length is that of mean shift,
    stretched by the secant through the last two scores (Barzilai and Borwein), and cut to `TRUST`
    or a third of the way to the dents, whichever is longer.
    A step that would climb is shortened. A particle that slows down is nudged, which takes it off
    a ridge. One that starts on flat ground, or beyond `FARTHEST`, stays and is not at rest.
    """
    bandwidth = field.frame[f.BANDWIDTH]
    reach = f.LATTICE_REACH if isinstance(field, Lattice) else math.inf
    nudge = f.NUDGE * (f.GOLDEN_ANGLE * torch.arange(1, x.shape[1] + 1).to(bandwidth)).sin()
    here = wrap(x, field.frame)
    position, rested = here.clone(), torch.zeros_like(here[:, 0], dtype=torch.bool)
    log_height, score = log_height_and_score(field, here)
    which = torch.arange(len(x), device=x.device)
    moving = (log_height > -math.inf) & ((x / bandwidth).abs() <= f.FARTHEST).all(1)
    due, rate = ~rested, torch.ones_like(log_height)
    for count in range(f.MAX_STEPS):
        speed = score.norm(dim=1)
        limit = f.AT_REST + 1e-15 * (here / bandwidth).abs().amax(1)
        still = moving & ~due & (speed < limit)
        rested[which] |= still
        moving = moving & ~still
        if count % 8 == 0:  # the only exchange with the host
            position[which] = here
            keep = moving.nonzero()[:, 0]
            if not len(keep):
                break
            which, here, log_height, score, speed, moving, due, rate, limit = (
                each[keep]
                for each in (which, here, log_height, score, speed, moving, due, rate, limit)
            )
        longest = (speed / 3).maximum(speed * (1 - 1e-9) - f.APPROACH).clamp(f.TRUST, reach)
        rate = rate.minimum(longest / speed.clamp_min(1e-30))
        nudged = due & (speed < f.SLOW + limit)
        due = (due & ~nudged) | (speed > f.FAST + limit)
        step = rate[:, None] * score + nudged[:, None] * nudge
        trial = wrap(here + step * bandwidth, field.frame)
        new_log_height, new_score = log_height_and_score(field, trial)
        taken = moving & (nudged | (new_log_height >= log_height - 1e-12 * (1 + log_height.abs())))
        bend = (step * (score - new_score)).sum(1)
        secant = torch.where(bend > 0, step.square().sum(1) / bend, math.inf).clamp_min(1)
        rate = torch.where(taken, secant, rate / 4)
        here = torch.where(taken[:, None], trial, here)
        score = torch.where(taken[:, None], new_score, score)
        log_height = torch.where(taken, new_log_height, log_height)
    position[which] = here
    return position.to(x.dtype), rested


def partition(z: Tensor, weight: Tensor, cells: int, tolerance: float) -> Tensor:
    """Number each row with one of at most `cells` compact cells, counted from 0 without gaps.

    The cells with the most weighted scatter are cut first, through their mean and across their
    widest axis. A cell that lies within `tolerance` of one point is left whole.
    """
    cell, count = torch.zeros_like(weight, dtype=torch.int64), 1
    while count < cells:
        _, _, offset = cell_means(z, weight, cell, count)
        scatter = z.new_zeros(count, z.shape[1]).index_add_(0, cell, weight[:, None] * offset**2)
        axis, total = scatter.argmax(1), scatter.sum(1)
        upper = offset.gather(1, axis[cell, None])[:, 0] > 0
        sides = cell.new_zeros(2 * count).index_fill_(0, 2 * cell + upper, 1).view(-1, 2)
        reach = torch.zeros_like(total).scatter_reduce_(0, cell, offset.norm(dim=1), "amax")
        total = torch.where(sides.all(1) & (reach > tolerance), total, 0)
        cuts = min(int((total > total.max() / 4).sum()), cells - count)
        if not cuts:
            break
        renumber = torch.arange(count, device=z.device)
        renumber[total.topk(cuts).indices] = torch.arange(count, count + cuts, device=z.device)
        cell, count = torch.where(upper, renumber[cell], cell), count + cuts
    return cell


def cell_means(x: Tensor, weight: Tensor, cell: Tensor, count: int) -> tuple[Tensor, ...]:
    """Each cell's weight and mean, and each row's offset from the mean of its cell."""
    mass = weight.new_zeros(count).index_add_(0, cell, weight)
    mean = x.new_zeros(count, x.shape[1]).index_add_(0, cell, (weight / mass[cell])[:, None] * x)
    return mass, mean, x - mean[cell]


def neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    """The indices of the `count` points nearest to each query, nearest first."""
    # Distances by matrix product cancel when the points span very many bandwidths.
    centre = points.mean(0)
    exact = bool((points - centre).abs().max() > 1e4)
    mode = "donot_use_mm_for_euclid_dist" if exact else "use_mm_for_euclid_dist"
    points, queries = (points, queries) if exact else (points - centre, queries - centre)
    blocks = queries.split(rows_at_once(len(points), points))
    apart = (torch.cdist(rows, points, compute_mode=mode) for rows in blocks)
    return torch.cat([each.topk(count, largest=False).indices for each in apart])


def cell_keys(x: Tensor, rule: Tensor) -> Tensor:
    """The flat index of each row's cell. `rule` holds low ends, cells per unit and strides."""
    return (((x - rule[0]) * rule[1]).floor() * rule[2]).sum(1).long()
