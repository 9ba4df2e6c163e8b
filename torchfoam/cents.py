"""Pitch in cents, where 6900 is A4 at 440 Hz."""

from typing import Any

import numpy as np


def to_cents(hz: Any) -> Any:
    return 6900 + 1200 * np.log2(np.asarray(hz, float) / 440)


def to_hz(cents: Any) -> Any:
    return 440 * 2 ** ((cents - 6900) / 1200)
