"""Loops bound to their arrays, for calls so short that converting the arguments would outlast them.

Numba takes some 100 ns to type and convert each array of a call. A `Held` tuple is converted once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core import cgutils
from numba.experimental import structref

from .launch import brief, intrinsic

_COMPILED: dict[Any, Any] = {}


@structref.register
class _HeldType(numba.types.StructRef):
    pass


class Held(structref.StructRefProxy):
    """A loop finds the tuple in its `items`."""


structref.define_proxy(Held, _HeldType, ["items"])


@intrinsic
def _borrowed(_: Any, items: Any) -> Any:
    """The same tuple, but its arrays own nothing, so that no loop counts references to them."""

    def borrow(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, (numba.types.Tuple, numba.types.UniTuple, numba.types.NamedTuple)):
            parts = zip(kind.types, cgutils.unpack_tuple(builder, value), strict=True)
            return context.make_tuple(builder, kind, [borrow(context, builder, *p) for p in parts])
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        return value

    return items(items), lambda context, builder, _, values: borrow(
        context, builder, items, *values
    )


@brief
def _held(items: Any) -> Any:
    return Held(_borrowed(items))


class _Bound(partial[Any]):
    def __reduce__(self) -> Any:
        """A copy is None: its owner has other arrays, and must bind those."""
        return type(None), ()


def bound(loop: Any, items: tuple[Any, ...], *examples: Any) -> Callable[..., Any]:
    """`loop` with `Held(items)` as its first argument.

    The others are not checked. They must have the types of the `examples`, arrays being contiguous,
    and those types must follow from the types of the `items`.
    """
    held = _held(items)
    held.owners = items
    key = loop, numba.typeof(held)
    if key not in _COMPILED:
        _COMPILED[key] = loop.compile((key[1], *map(numba.typeof, examples)))
    return _Bound(_COMPILED[key], held)
