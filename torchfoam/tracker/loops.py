"""The tracker's compiled loops, which are imported on first use."""

from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def loops(name: str) -> ModuleType:
    return import_module(f".{name}", __package__)
