"""Each Triton launch on the pretend device: checked, counted, and answered by the CPU's kernels."""

import math

import pretend
import torch

from torchfoam.kernels import cpu, cuda, screen
from torchfoam.kernels.cuda import dents, lattice, screened
from torchfoam.kernels.fields import IMAGE_REACH, Dents, Lattice
from torchfoam.kernels.spline import BASIS

VARIANTS = set()  #: what would each be compiled apart


def _dents(table, frame, gain=1.0):
    wraps = [(axis, h, p) for axis, (h, _, p) in enumerate(frame.T.tolist()) if p]
    images = tuple((axis, math.ceil(IMAGE_REACH * h / p)) for axis, h, p in wraps)
    return Dents(table, frame, gain, images)


def _splat(values, frame, shape, tables, x, weight, _, count, margin, copies, cells, **__):
    grid = values[0] if copies > 1 else values
    assert list(grid.shape) == shape.tolist()
    cpu.splat(Lattice(grid, frame, tables), x, weight.expand(count).contiguous(), margin)


def _gather(values, frame, _, __, x, gain, *out, ORDER, **___):
    found = cpu.gather(Lattice(values, frame, BASIS, float(gain)), x, tuple(range(ORDER + 1)))
    for target, each in zip(out, found, strict=False):
        target.copy_(each)


def _descend_lattice(values, frame, _, __, x, gain, position, rested, count, **___):
    found = cpu.descend(Lattice(values, frame, BASIS, float(gain)), x)
    position.copy_(found[0])
    rested.copy_(found[1])


def _sum(table, frame, x, log_height, gradient, *_, **__):
    found = cpu.log_sum(_dents(table, frame), x, (0, 1))
    log_height.copy_(found[0])
    gradient.copy_(found[1])


def _descend_dents(table, frame, x, free, rested, *_, MASKED, **__):
    found = cpu.descend(_dents(table, frame), x, free if MASKED else None)
    x.copy_(found[0])
    rested.copy_(found[1])


def _fill(rows, origin, frame, out, slack, log_unit, rounding, DENTS, **_):
    into = screen.Screen(origin, log_unit, rounding, out, slack, 0)
    screen.fill(into, _dents(rows, frame), rows, out, slack if DENTS else None)


def _refine(
    tile, table, frame, _, __, x, known, left, value, moments, *rest, MASKED, MOMENTS, **___
):
    field = _dents(table, frame, float(rest[-1].exp()))
    found = cpu.screened.sums(field, x.double(), known if MASKED else None, MOMENTS)
    value.copy_(found[0])
    moments.copy_(torch.nn.functional.pad(found[1], (0, 1)))
    tile.zero_()


ANSWERS = {
    lattice.splat_kernel: _splat,
    lattice.gather_kernel: _gather,
    lattice.descend_kernel: _descend_lattice,
    dents.sum_kernel: _sum,
    dents.descend_kernel: _descend_dents,
    screened.fill_kernel: _fill,
    screened.refine_kernel: _refine,
}


def _launch(kernel, programs, *arguments, **constants):
    pointers = [each for each in arguments if isinstance(each, torch.Tensor)]
    assert all(isinstance(each, pretend.Pretend) and each.is_contiguous() for each in pointers)
    assert len(arguments) + len(set(constants) - {"num_warps"}) == len(kernel.arg_names)
    assert all(each.is_constexpr or each.do_not_specialize for each in kernel.params)
    assert programs < 2**31
    if programs:
        VARIANTS.add((kernel, *(each.dtype for each in pointers), *constants.items()))
        pretend.COUNT["launches"] += 1
        with torch.no_grad():
            ANSWERS[kernel](*(getattr(each, "real_", each) for each in arguments), **constants)


def install():
    cuda.probe = lambda _: None
    for module in (dents, lattice, screened):
        module.launch = _launch
