import pytest

from torchfoam.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        status, (out, err) = main(line.split()), capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert (out, len(err.splitlines())) == ("", 1)
        return (err if fails else out), err

    return run
