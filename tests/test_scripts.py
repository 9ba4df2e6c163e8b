"""The scripts that users copy, and the examples in the manual."""

import re
import runpy

import numpy as np
import pytest
import torch
from helpers import ROOT, TWO_RANKS, near, python, same_state

import torchfoam

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("launcher", [[], TWO_RANKS], ids=["one process", "two"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, launcher):
    def train(folder, *options):
        out = python(
            *launcher,
            ROOT / "scripts" / "train.py",
            f"--logdir={tmp_path / folder}",
            *options,
            *["--amp"] * (not launcher),
        )
        return out, torch.load(tmp_path / folder / "checkpoint.pt")["model"]

    out, unbroken = train("a", "--epochs=6")
    train("b", "--epochs=5")
    same_state(unbroken, train("b", "--epochs=6", "--resume")[1])
    assert float(re.search(r"auroc_foam: (\S+)", out)[1]) > 0.85


def test_shards_under_torchrun(tmp_path, rng):
    rows = rng.normal(size=(3, 100, 2)) + np.arange(3)[:, None, None] * 9
    for number, shard in enumerate(rows):
        np.save(tmp_path / f"{number}.npy", shard)
    python(
        *TWO_RANKS,
        ROOT / "scripts" / "learn_shards.py",
        *tmp_path.glob("*.npy"),
        "--bandwidth=1",
        f"--out={tmp_path / 'all.foam'}",
    )
    near(
        torchfoam.load(tmp_path / "all.foam")(rows),
        torchfoam.GridFoam(2, 1.0).learn(rows)(rows),
        1e-12,
    )


def test_both_stimuli_converge_and_the_uncorrelated_one_faster():
    script, x = runpy.run_path(ROOT / "scripts" / "figures.py"), np.linspace(-3, 3, 100)
    limit = script["density"](x, script["WIDTH"])

    def error(count, correlation):
        stimuli = (script["stimulus"](count, correlation, seed) for seed in range(30))
        foams = (torchfoam.GridFoam(1, script["WIDTH"]).learn(each) for each in stimuli)
        return np.mean([np.abs(foam(x).numpy() + limit).max() for foam in foams]) / limit.max()

    assert error(1000, 0) < error(1000, 0.95) / 2
    assert error(100_000, 0) < error(100_000, 0.95) / 2 < 0.015


def test_the_figures_are_drawn(tmp_path):
    python(ROOT / "scripts" / "figures.py", "--no-grid", "--out", tmp_path)
    assert len(list(tmp_path.glob("fig?.png"))) == 4


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(ROOT / "scripts" / "reference.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/reference.py"


def test_the_benchmark_runs():
    assert "×" in python(ROOT / "scripts" / "benchmark.py", "--only", "torch: learn")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_manual(page, tmp_path, monkeypatch, capsys):
    """Each example runs, and prints what the comments on its `print` lines say."""
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))
    torch.manual_seed(0)
    exec(compile(code, page.name, "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
