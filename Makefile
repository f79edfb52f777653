PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo install test test-slurm test-faults test-wheel lint reference

demo: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES)

install: $(INSTALLED)

# The search is compiled first, or each worker would compile it for itself.
test: $(INSTALLED)
	$(BIN)/python -c "from standoff.exact.native.search import warm_up; warm_up()"
	$(BIN)/pytest -n 2 --dist worksteal -m "not slurm"

test-slurm: $(INSTALLED)
	$(BIN)/pytest -m slurm

test-faults: $(INSTALLED)
	scratch=$$(mktemp -d) && $(BIN)/python -m benchmarks.faults "$$scratch" few --samples 20 && rm -r "$$scratch"

test-wheel:
	.ci/try-wheel

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

reference: $(INSTALLED)
	$(BIN)/python docs/make_reference.py

$(INSTALLED): envs/requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --requirement envs/requirements.lock
	$(BIN)/python -m pip install --no-deps --editable .
	touch $@
