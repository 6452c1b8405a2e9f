# Ray and ONNX Runtime, which the tests need, have no build for a later Python.
DEV_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(DEV_PYTHON)
RUN_VENV := $(if $(filter $(DEV_PYTHON),$(PYTHON)),.venv,.venv-$(notdir $(PYTHON)))
BIN := .venv/bin
INSTALL := install --quiet --constraint constraints.txt --editable

.PHONY: run test test-slow lint docs bench gpu-check

run: $(RUN_VENV)/installed-runtime
	$(RUN_VENV)/bin/aigc-bench run suites/robustness.yaml

test: .venv/installed-dev
	$(BIN)/python -m compileall -q harness detectors degradations
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

bench: .venv/installed-dev
	$(BIN)/pytest benchmarks/parts --benchmark-max-time=0.2 --benchmark-min-rounds=2 \
		--benchmark-columns=median,rounds

gpu-check: .venv/installed-dev
	$(BIN)/python benchmarks/gpu_check.py

$(RUN_VENV)/installed-runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(RUN_VENV)
	$(RUN_VENV)/bin/pip $(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(DEV_PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) ".[dev,heic,onnx,ray]"
	touch $@ .venv/installed-runtime
