# Every target installs what it needs into .venv. To use an environment that has it all already:
# make test PYTHON=python3
PYTHON ?= .venv/bin/python
SETUP := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/installed)
export LOCAL_KERNELS := bitsieve/bitsieve=$(CURDIR)

.PHONY: demo test lint bench sweep variants

demo: variants
	$(PYTHON) examples/demo.py $(ARGS)

test: variants
	$(PYTHON) -m pytest -q --numprocesses auto --maxprocesses 12 $(ARGS)

lint: $(SETUP)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

bench: variants
	$(PYTHON) -m benchmarks.run $(ARGS)

sweep: variants
	$(PYTHON) -m benchmarks.sweep $(ARGS)

variants: $(SETUP)
	$(PYTHON) scripts/build_variants.py

.venv/installed: requirements-dev.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements-dev.txt
	touch $@
