PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test-quick test faults simulate bench lint stack install spark pins

# make demo, or make demo FILE=reads.csv ARGS="--time-unit ms"
demo: install
	@$(BIN)/listory demo $(if $(FILE),"$(FILE)") $(ARGS)

# The tests that need no server.
test-quick: $(VENV)/.test
	$(BIN)/python -m pytest --quick -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

# make test, or make test ARGS="--embedded -k guarantee"
test: $(VENV)/.test
	$(BIN)/python -m pytest -n 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

faults: $(VENV)/.test
	$(BIN)/python -m pytest --slow-faults -m 'fault or slow_fault' $(ARGS)

# make simulate, or make simulate ARGS="--minutes 10"
simulate: install
	$(BIN)/python -m simulator $(ARGS)

# make bench, or make bench ARGS=--quick
bench: $(VENV)/.test
	$(BIN)/python -m bench $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make stack, or make stack ARGS="--scylla /usr/bin/scylla"
stack:
	@$(PYTHON) -m infra.jvm $(ARGS)

install: $(VENV)/.install

# It adds only these two packages, so other commands may use the environment meanwhile.
spark: $(VENV)/.test
	$(INSTALL) --no-deps pyspark py4j

# Pins the newest versions that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet -e '.[spark,test]'
	$(BIN)/python -m pip list --format=freeze --exclude listory --exclude pip --exclude setuptools > constraints.txt

$(VENV)/.install: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Listory needs Python 3.11 or later; try: make PYTHON=python3.12")'
	@echo "Installing Listory into $(VENV) (once)..."
	@$(PYTHON) -m venv $(VENV)
	@$(INSTALL) -e '.[history]'
	@touch $@

$(VENV)/.test: $(VENV)/.install
	@echo "Installing the test tools (once)..."
	@$(INSTALL) -e '.[test]'
	@touch $@
