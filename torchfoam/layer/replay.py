"""What a layer answered, kept for when activation checkpointing asks the same again.

Checkpointing reruns `forward` during backward, by which time the foam has learned the batch. The
rerun must neither learn it again nor read the field that has moved.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _compat

_CALLS, _NUMBERS = 4096, 1 << 24  # older answers are let go past either, but for the last few


class Answer(NamedTuple):
    rows: Tensor
    value: Tensor
    gradient: Tensor | None
    moment: int  #: autograd's count of operations, just before
    reentrant: bool


def may_be_replayed() -> bool:
    """Checkpointing runs its first pass inside an autograd function, or under saving hooks."""
    return _compat.in_function_forward() or _compat.under_saving_hooks()


class Log:
    def __init__(self) -> None:
        self._kept: deque[Answer] = deque()
        self._numbers = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Log, ()  # a copy has no backward pending

    def keep(self, rows: Tensor, read: Callable[[Tensor], tuple[Tensor, Tensor | None]]) -> Answer:
        moment = _compat.next_node_number()
        reentrant = _compat.in_function_forward()
        self._kept.append(Answer(rows, *read(rows), moment, reentrant))
        self._numbers += rows.numel()
        while len(self._kept) > _CALLS or (self._numbers > _NUMBERS and len(self._kept) > 16):
            self._numbers -= self._kept.popleft().rows.numel()
        return self._kept[-1]

    def find(self, rows: Tensor) -> Answer:
        """The answer for these rows that was given nearest to where backward has got to."""
        now = _compat.running_node_number()
        alike = [answer for answer in self._kept if answer.rows.shape == rows.shape]
        # A reentrant rerun is set off by an operation just before the call, any other by one after.
        alike.sort(key=lambda a: ((a.moment > now) != a.reentrant, abs(a.moment - now)))
        for answer in alike:
            # Recomputing is not always exact on a GPU.
            slack = 0.02 * rows.abs().mean() if rows.is_cuda else 0
            if torch.equal(answer.rows, rows) or (answer.rows - rows).abs().mean() < slack:
                return answer
        raise RuntimeError(
            "FoamLayer was rerun during backward on rows that it does not remember. Checkpointed "
            f"code must recompute the same rows, within {_CALLS} calls and {_NUMBERS:,} numbers"
        )
