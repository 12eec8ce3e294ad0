# Inside the checkout, pyenv's python3 fails if the version in .python-version is not installed.
ifndef PYTHON
PYTHON := $(shell python3 -c '' 2>/dev/null && echo python3 || (cd / && python3 -c 'import sys; print(sys.executable)'))
endif
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
WHEEL_VENV := build/wheel

# The environment is stale if it is missing, broken, or of another Python version.
PRINT_VERSION := import sys; print(sys.implementation.cache_tag + sys.abiflags)
PYTHON_VERSION := $(shell $(PYTHON) -c '$(PRINT_VERSION)')
VENV_VERSION := $(shell $(BIN)/python -c 'import pip; $(PRINT_VERSION)' 2>/dev/null)
ifneq ($(PYTHON_VERSION),$(VENV_VERSION))
STALE_VENV := create-venv
endif

.PHONY: demo test test-browser test-kafka test-monitoring test-wheel check bench check-python create-venv

demo: $(VENV)/.base
	mkdir -p build
	$(BIN)/python -m stream_cluster.scenario.sample_log > build/sample.log
	$(BIN)/stream-cluster run build/sample.log

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2

# Fetches Apache Kafka's jars with Maven, the first time.
test-kafka: $(VENV)/.test
	$(BIN)/pytest -q -m broker

test-monitoring: $(VENV)/.test
	$(BIN)/pytest -q -m monitoring

test-browser: $(VENV)/.browser
	$(BIN)/pytest -q -m browser

# EXTRAS='[web,dask]' adds extras. The versions are left free, as for a user.
test-wheel: check-python
	$(PYTHON) -m venv --clear $(WHEEL_VENV)
	$(WHEEL_VENV)/bin/pip wheel --quiet --no-deps --wheel-dir $(WHEEL_VENV) .
	$(WHEEL_VENV)/bin/pip install --quiet "$$(ls $(WHEEL_VENV)/*.whl)$(EXTRAS)"
	$(WHEEL_VENV)/bin/python -I tests/smoke.py

check: $(VENV)/.check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

check-python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 or later is required, not " + sys.version.split()[0] + ": set PYTHON, as in make PYTHON=python3.14")'

create-venv: check-python
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt $(STALE_VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) '.[test,kafka,web,xlsx,embed,dask]'
	touch $@

$(VENV)/.browser $(VENV)/.check $(VENV)/.bench: $(VENV)/.%: $(VENV)/.test
	$(INSTALL) '.[$*]'
	touch $@
