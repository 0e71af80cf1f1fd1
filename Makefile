# `make demo` and `make test` work on a fresh machine. Choose a Python with `make demo PYTHON=python3.13`.
PYTHON ?= python3
TASK ?= noise
JOBS ?= 2
VENV := .venv
BIN := $(VENV)/bin
# The offline kit's folder, and the node that it is for.
KIT := wheels
NODE_PYTHON ?= 3.12
NODE_MACHINE ?= x86_64

.PHONY: demo app test lint floors old-torch gpu-check kit install install-dev install-kit right-python

demo: install
	$(BIN)/eaformer demo --task $(TASK)

app: $(VENV)/.installed-app
	$(BIN)/eaformer app

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(JOBS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests, in an environment of their own with the oldest version of everything that pyproject.toml allows.
floors:
	mkdir -p .venv-floors
	sed -n 's/^ *"\([A-Za-z0-9_-]*\)>=\([0-9][0-9a-z.]*\).*/\1==\2/p' pyproject.toml \
		| sed '/^opencv-python=/{p;s/=/-headless=/;}' > .venv-floors/floors.txt
	PIP_CONSTRAINT=.venv-floors/floors.txt $(MAKE) install-dev VENV=.venv-floors
	OMP_NUM_THREADS=1 .venv-floors/bin/python -m pytest --numprocesses $(JOBS)

# network/model.py alone, on the oldest stack of the projects that copy it. It needs PYTHON=python3.8 or 3.9.
old-torch:
	$(PYTHON) -m venv .venv-old-torch
	.venv-old-torch/bin/python -m pip install torch==1.11.0 "numpy<2"
	.venv-old-torch/bin/python -m tests.network.standalone

# It must also work without internet, so it takes the first that is there: an installed .venv, the kit, or
# a Python that has torch. Only with none of them does it download. CHECK passes parts and flags on.
gpu-check:
	@if [ -e $(VENV)/.installed ]; then $(BIN)/python -m benchmarks.gpu $(CHECK); \
	elif [ -d $(KIT) ]; then $(MAKE) install-kit && $(BIN)/python -m benchmarks.gpu $(CHECK); \
	elif $(PYTHON) -c 'import torch' 2> /dev/null; then $(PYTHON) -m benchmarks.gpu $(CHECK); \
	else $(MAKE) install-dev && $(BIN)/python -m benchmarks.gpu $(CHECK); fi

kit: install
	$(BIN)/eaformer-setup --collect-kit $(KIT) --python $(NODE_PYTHON) --machine $(NODE_MACHINE)

install-kit:
	$(PYTHON) -m eaformer_arch.cli.setup --install-kit $(KIT) --venv $(VENV)
	touch $(VENV)/.installed

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

# Left to itself, pip would build BasicSR in isolation and download a second torch for that.
$(VENV)/.installed $(VENV)/.installed-app $(VENV)/.installed-dev: pyproject.toml | $(BIN)/python right-python
	$(BIN)/python -m pip install --no-deps --editable .
	$(BIN)/eaformer-setup $(word 2,$(subst -, ,$(@F)))
	touch $@ $(VENV)/.installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON=")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

right-python: | $(BIN)/python
ifeq ($(origin PYTHON),command line)
	@test "$$($(PYTHON) -V)" = "$$($(BIN)/python -V)" || { echo "$(VENV) has another Python: remove it first"; exit 1; }
endif
