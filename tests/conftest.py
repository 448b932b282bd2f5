import os

# Before PyTorch loads: tiny networks are quickest on one thread, above all on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import gc
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

from harken.cli import main
from harken.segment.silero import Silero
from harken.shards import http_client
from tests.guard import sitecustomize as guard
from tests.kaldi import programs
from tests.servers import FlakyServer
from tests.tones import TINY, write_corpus

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(guard.__file__).parent), os.environ.get("PYTHONPATH")])
)


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk all the libraries that the tests have imported


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its frozen objects as leaks at exit


@pytest.fixture(autouse=True)
def _downloads(request, monkeypatch):
    if request.node.get_closest_marker("downloads"):
        monkeypatch.setenv(guard.LIFTED, "1")


@pytest.fixture(scope="session", autouse=True)
def _cache_home(tmp_path_factory):
    """Converted weights stay out of the user's cache. The hub's downloads stay in it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(home / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache_home"))


@pytest.fixture(scope="session")
def outside_data():
    folder = Path(os.environ.get("HARKEN_TEST_DATA", "../shared")).resolve()
    if not (folder / "fixtures").is_dir():
        pytest.skip(f"{folder} has no fixtures; set HARKEN_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def kaldi_programs():
    if not programs.INSTALLED:
        pytest.skip(programs.ADVICE)
    return programs


@pytest.fixture
def harken_cli(capsys):
    """Runs the command in this process. A traceback fails the test."""

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives the folder that `make` fills. Of xdist's workers, only the first to ask runs it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (done := shared / f"{name}.done").exists():
                make(shared / name)
                done.touch()
        return shared / name

    return folder


@pytest.fixture(scope="session")
def tones(made_once):
    """The manifests of a corpus in which each word is a tone."""
    sizes = {"train": 120, "dev": 12, "test": 20}

    def write(folder):
        for seed, (name, size) in enumerate(sizes.items()):
            write_corpus(folder / name, size, seed)

    folder = made_once("tones", write)
    return SimpleNamespace(**{name: folder / name / "manifest.jsonl" for name in sizes})


@pytest.fixture(scope="session")
def trained_run(tones, made_once):
    def train(folder):
        corpora = ["--train", str(tones.train), "--dev", str(tones.dev)]
        out = ["--out", str(folder / "run")]
        with pytest.raises(SystemExit) as stop:
            main(["train", "u2-small", *corpora, *out, *TINY, "train.epochs=25"])
        assert stop.value.code == 0

    return made_once("trained", train) / "run"


@pytest.fixture
def hears_tones(monkeypatch):
    """For models that have no `vad: false` of their own: whatever is loud counts as speech."""
    monkeypatch.setattr(Silero, "probabilities", lambda _, frames: 1.0 * (frames.std(1) > 0.01))


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HARKEN_CACHE", str(folder))
    return folder


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("HARKEN_RETRIES", "2")
    monkeypatch.setattr(http_client, "_BACKOFF_SECONDS", 0.001)
    flaky = FlakyServer()
    yield flaky
    flaky.stop()
