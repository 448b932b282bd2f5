# Each target sets up .venv from the pinned versions first.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Many tests start Python anew, and should find its modules compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: transcribe demo test test-full lint bench

# Through the environment, so that the name may hold any character.
transcribe: export HARKEN_AUDIO = $(value AUDIO)
transcribe: .venv/harken.installed
	@$(BIN)/harken transcribe -- "$${HARKEN_AUDIO:?Name a recording: make transcribe AUDIO=talk.m4a}"

demo: .venv/harken.installed
	$(BIN)/harken demo

test: lint
	$(PYTEST) -m "not full"

# HARKEN_TEST_DATA names the folder with AN4 and the Kaldi and WeNet fixtures.
test-full: lint .venv/peers.installed
	$(PYTEST)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/peers.installed
	$(BIN)/python -m benchmarks

# PyTorch goes in first and alone, so that pip takes a local or CPU-only build where one is offered.
.venv/harken.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(PIP) --editable .
	touch $@

# Little of these packages is ever imported, and compiling it all would double the time.
.venv/dev.installed: .venv/harken.installed
	$(PIP) --no-compile --editable ".[dev]"
	touch $@

.venv/peers.installed: .venv/dev.installed
	$(PIP) --no-compile --editable ".[peers]"
	touch $@
