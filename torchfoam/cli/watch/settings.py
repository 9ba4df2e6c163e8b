"""The options of `watch` that a saved state keeps."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...tables import cells, times


class Settings(NamedTuple):
    columns: str | None = None
    bandwidth: list[float] | None = None
    decimal: str | None = None
    half_life: str | None = None
    window: int = 1
    false_alarm: float = 0.01
    warm_up: int = 200
    time: str | None = None
    time_format: str | None = None

    def memory(self) -> tuple[float | None, bool]:
        """The half-life if one was given, and whether it is in seconds."""
        if self.half_life is None:
            return None, True
        rows = cells.number(self.half_life, ".")
        value = times.duration(self.half_life) if math.isnan(rows) else rows
        if not 0 < value < math.inf:
            raise ValueError(
                f"--half-life must be rows or a duration such as 2h, got {self.half_life!r}"
            )
        return value, math.isnan(rows)

    def pack(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "bandwidth": self.bandwidth,
            "decimal": self.decimal,
            "half_life": self.half_life,
            "window": self.window,
            "false_alarm": self.false_alarm,
            "warm_up": self.warm_up,
            "time": self.time,
            "time_format": self.time_format,
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> "Settings":
        return cls(
            columns=packed["columns"],
            bandwidth=packed["bandwidth"],
            decimal=packed["decimal"],
            half_life=packed["half_life"],
            window=packed["window"],
            false_alarm=packed["false_alarm"],
            warm_up=packed["warm_up"],
            time=packed["time"],
            time_format=packed["time_format"],
        )
