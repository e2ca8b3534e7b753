PYTHON ?= python3
BIN := .venv/bin
WORKFLOW := Snakefile rules
# Without bytecode, each of the tests' many processes would compile the package again.
# Idle threads of OpenBLAS would spin, and take the core of the other test.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/python -P -m pytest --numprocesses 2

.PHONY: report install pango test-tools test test-all lint format schema gpu-bundle

report: install pango
	@$(BIN)/transformerbench run

install: .venv/installed

.venv/installed: envs/requirements.txt envs/requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or newer is needed. Name one: make PYTHON=python3.12" >&2; exit 1; }
	@echo "Installing into .venv, which takes a few minutes."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet -r envs/requirements.txt -r envs/requirements-dev.txt
	@$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@

# Never fails: without Pango or fonts, the run says how to get them and still writes the HTML.
pango: install
	@$(BIN)/python -P -c 'from transformerbench import system; system.install_pango()'
	@$(BIN)/python -P -c 'from transformerbench import system; system.install_fonts()'

# For the tests of the cluster, the HTML report and NEON, as root on Debian.
test-tools: install
	$(BIN)/python -m pip install --upgrade --no-deps --target .venv/slurm -r envs/requirements-slurm.txt
	tests/install_tools.sh

# Apart, since torch imports any Triton that it finds, which would add 80 MiB to every measured peak.
.venv/triton/installed: envs/requirements-triton.txt .venv/installed
	@$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(@D) -r $<
	@mkdir -p $(@D) && touch $@

test: install pango .venv/triton/installed
	$(PYTEST) --dist loadfile --no-loadscope-reorder -m "not slow"

test-all: test
	$(PYTEST) --dist worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check $(WORKFLOW)
	$(BIN)/snakemake --lint --configfile studies/quick.yaml

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/snakefmt $(WORKFLOW)

# Writes study.schema.json, and study.md and tables.md in docs/reference/.
schema: install
	PYTHONPATH=docs/reference $(BIN)/python -P -m generate

# One file that runs the GPU checks on a machine without a network; see docs/contributing.md.
gpu-bundle: install
	$(BIN)/python benchmarks/gpu/bundle.py
