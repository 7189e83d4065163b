PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin

export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test fuzz lint installs all-installs bench

demo: $(VENV)/has-base
	@$(BIN)/streamrare demo

# Kernels are compiled with bounds checks here. `installs` runs them without.
test: $(VENV)/has-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

fuzz: $(VENV)/has-fuzz
	$(BIN)/python -m tests.fuzz.run $(or $(FUZZ_SECONDS),30) $(NAMES)

installs: $(VENV)/has-dev
	$(BIN)/pytest tests/install/check.py -m 'not matrix'

all-installs: $(VENV)/has-dev
	$(BIN)/pytest tests/install/check.py

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	@$(BIN)/python -m benchmarks $(or $(DATA),data) $(NAMES)

# A new Python version replaces the environment.
$(VENV)/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $(VENV)

$(VENV)/has-%: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@
