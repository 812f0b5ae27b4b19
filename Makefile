PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test test-slow test-hosts test-cluster install benchmark

demo: $(INSTALLED)
	@$(BIN)/dyssweep launch sweeps/demo.yaml
	@echo "         (run 'source $(BIN)/activate' first)"

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'not slow'

test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow

# The part of test-cluster that CI runs: a sweep on a real Ray head, node set-up, and `ray up` against moto.
test-hosts: $(INSTALLED)
	$(BIN)/pytest tests/hosts/test_jobs_api.py tests/hosts/test_node_setup.py tests/hosts/test_aws.py

# Needs root, sshd and rsync. Each test host has namespaces of its own, so no Ray outside them is touched.
test-cluster: $(INSTALLED)
	$(BIN)/pytest tests/hosts

# Hours on two cores. CORPUS is optional, and gives real recordings to measure on.
benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py $(CORPUS)
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/commands.py $(CORPUS)
	$(BIN)/python benchmarks/step.py $(CORPUS)
	$(BIN)/python benchmarks/accuracy.py $(CORPUS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("dyssweep needs Python 3.11 to 3.13. Name one, as in: make demo PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
