"""A run folder: TensorBoard events, with the same pictures and sounds as files beside them."""

import csv
import io
import itertools
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..saving import write_atomically
from .terminal import say

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor


class Run:
    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.folder = folder
        self.writer = SummaryWriter(str(folder), max_queue=1000, flush_secs=5)

    def picture(self, name: str, figure: "Figure", step: int = 0) -> None:
        from PIL import Image

        from ..board import log_figure

        pixels = log_figure(self.writer, name, figure, step)
        Image.fromarray(pixels).save(data := io.BytesIO(), "png", compress_level=3)
        write_atomically(self.folder / f"{name}.png", data.getbuffer())

    def sound(self, name: str, waveform: "Tensor", rate: int) -> None:
        from scipy.io import wavfile

        from ..board import log_audio

        log_audio(self.writer, name, waveform, rate)
        wavfile.write(data := io.BytesIO(), rate, waveform.cpu().numpy())
        write_atomically(self.folder / f"{name}.wav", data.getbuffer())

    def log_text(self, name: str, text: str, step: int = 0) -> None:
        from ..board import log_text

        log_text(self.writer, name, text, step)

    def text(self, name: str, text: str) -> None:
        self.log_text(name, text)
        write_atomically(self.folder / f"{name}.txt", f"{text}\n".encode(errors="replace"))

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        writer = csv.writer(text := io.StringIO())
        for row in (header, *rows):
            risky = [
                isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) for cell in row
            ]
            writer.writerow(
                f"'{cell}" if risk else cell for cell, risk in zip(row, risky, strict=True)
            )
        write_atomically(self.folder / f"{name}.csv", text.getvalue().encode(errors="replace"))


@contextmanager
def start(logdir: Path, command: str) -> Iterator[Run]:
    """A new folder under `logdir`, which no other run shares."""
    logdir.mkdir(parents=True, exist_ok=True)
    name = f"{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(1):
        try:
            (folder := logdir / (name if number == 1 else f"{name}-{number}")).mkdir()
            break
        except FileExistsError:
            continue
    # The writer's thread would print its own traceback for an error that `close` raises again.
    hook, threading.excepthook = threading.excepthook, lambda _: None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            run = Run(folder)
            with run.writer:
                yield run
    except OSError as error:
        if error.filename or isinstance(error, BrokenPipeError):
            raise
        raise OSError(error.errno, error.strerror, str(folder)) from None
    finally:
        threading.excepthook = hook
    say(f"Wrote {folder}. To see it: tensorboard --logdir {logdir}")
