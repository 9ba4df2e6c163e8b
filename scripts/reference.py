"""Write docs/api.md from the docstrings. A test fails while the page is out of date."""

import inspect
import re
from pathlib import Path

import torchfoam
from torchfoam import audio, board, estimator, kernels, music, plot

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
SECTIONS = {
    "torchfoam": [getattr(torchfoam, name) for name in torchfoam.__all__],
    "torchfoam.estimator": [estimator.FoamClustering],
    "torchfoam.board": [getattr(board, name) for name in board.__all__],
    "torchfoam.plot": [getattr(plot, name) for name in plot.__all__],
    "torchfoam.audio": [audio.pitch, audio.Recording],
    "torchfoam.music": [music.Memory, music.Findings, music.Heard],
    "torchfoam.kernels": [kernels.use],
}
#: Torch's own hooks, and calls that the package's parts make on each other.
HIDDEN = {
    "named_modules",
    "hidden",
    "learn_if",
    "recall_usable",
    "share_foam",
    "pack",
    "unpack",
    "options",
    "result_type",
    "pieces",
    "require",
}


def signature(thing: object) -> str:
    whole = inspect.signature(thing)
    bare = [
        each.replace(annotation=each.empty)
        for each in whole.parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare))


def prose(thing: object) -> str:
    """A docstring as Markdown: its examples fenced, and its arguments as a list."""
    text, _, example = inspect.cleandoc(thing.__doc__ or "").partition(">>>")
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"(?m)^(Args|Attributes|Raises):$", r"\1:\n", text)
    text = re.sub(r"(?m)^ {4}(\w+):", r"- `\1`:", text).strip()
    return text + f"\n\n```pycon\n>>>{example}\n```" * bool(example)


def members(kind: type) -> dict[str, object]:
    """Those that no other listed class shows."""
    found = {}
    for owner in kind.__mro__:
        if not owner.__module__.startswith("torchfoam") or (
            owner is not kind and owner in SECTIONS["torchfoam"]
        ):
            break
        found = vars(owner) | found
    return {
        name: getattr(member, "__func__", member)
        for name, member in found.items()
        if not name.startswith("_") and name not in HIDDEN
    }


def entries(thing: object) -> list[str]:
    name = thing.__name__
    if hasattr(thing, "_fields"):
        fields = re.findall(r"(?m)^ {4}(\w+): .*?(?:#: (.*))?$", inspect.getsource(thing))
        listed = [f"- `{field}`" + f": {note}" * bool(note) for field, note in fields]
        return [f"### `{name}`", "\n".join(listed)]
    lines = [f"### `{name}{signature(thing)}`", prose(thing)]
    for key, member in members(thing).items() if inspect.isclass(thing) else ():
        if isinstance(member, property):
            lines += [f"#### `{name}.{key}`", prose(member)]
        elif inspect.isfunction(member) and member.__doc__:
            lines += [f"#### `{name}.{key}{signature(member)}`", prose(member)]
    return lines


def page() -> str:
    lines = ["# API reference", "Written from the docstrings by `python scripts/reference.py`."]
    for module, things in SECTIONS.items():
        lines.append(f"## `{module}`")
        for thing in things:
            lines += entries(thing)
    return "\n\n".join(filter(None, lines)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
