# Every target installs what it needs into .venv. To use an environment that has it all already:
# make test PYTHON=python3
PYTHON ?= .venv/bin/python
SETUP := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/installed)
PYTEST := $(PYTHON) -m pytest -q --numprocesses auto --maxprocesses 12 --dist loadgroup
PIP := $(PYTHON) -m pip install --quiet --no-compile
# pip compiles nothing, so Python must keep the bytecode of what it does import.
unexport PYTHONDONTWRITEBYTECODE
export LOCAL_KERNELS := bitsieve/bitsieve=$(CURDIR)

# The two ends of the supported range, each laid over .venv, which has torch 2.11 and Triton 3.6.
oldest := --no-deps kernels==0.16.2 'kernels-data<0.17'
oldest-tests := -m loader
newest := --no-deps kernels triton
newest-tests := -m "loader or compiler or framework and not once"
# torch pins an older Triton, so it lies under the overlay above.
torch := --no-warn-conflicts -r requirements-newest.txt
newest-under := :$(CURDIR)/build/torch/site-packages
# With its dependencies. It limits the version of kernels, so it cannot share the overlay above.
transformers := --no-warn-conflicts transformers kernels 'numpy<2.4'
transformers-tests := -m models tests/moe
# The benchmarks run beside it. Other peers may be on the caller's path.
BESIDE_NEWEST_TRANSFORMERS := PYTHONPATH=$(CURDIR)/build/transformers/site-packages:$$PYTHONPATH $(PYTHON)

.PHONY: demo quick test bugs versions lint fuzz sanitize bench new-sizes sweep switch backend graphs ranks generate figures variants

demo: variants
	$(PYTHON) examples/demo.py $(ARGS)

# The Hub's tests, and then every function on drawn problems and beside each threshold of size.
quick: variants lint
	$(PYTEST) -m kernels_ci
	$(PYTEST) tests/test_properties.py tests/runtime/test_sizes.py

test: variants
	$(PYTEST) $(ARGS)

bugs: variants
	$(PYTHON) -m tests.plant_bugs

versions: versions-oldest versions-newest versions-transformers

versions-newest: build/torch/installed

# An overlay is kept until its list changes. Delete its folder to get newer releases.
# It needs only pip, so `make -j` installs it beside .venv's own packages. Under any other
# name than site-packages, Hypothesis would parse all of it for constants.
.PRECIOUS: build/%/installed
build/%/installed: Makefile requirements-newest.txt | $(if $(SETUP),$(PYTHON))
	rm -rf build/$*
	$(PIP) --target build/$*/site-packages $($*)
	@ls build/$*/site-packages | grep -E '^(kernels|torch|transformers|triton)-'
	touch $@

# Each is one process, so that `make -j` can run them side by side.
versions-%: variants build/%/installed
	PYTHONPATH=$(CURDIR)/build/$*/site-packages$($*-under) $(PYTHON) -m pytest -q $($*-tests) $(ARGS)

lint: $(SETUP)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

fuzz: CASES ?= 100000
fuzz: variants
	CASES=$(CASES) $(PYTEST) tests/test_properties.py tests/switch/test_like_torch.py $(ARGS)

sanitize: sanitize-memcheck sanitize-racecheck sanitize-initcheck

# Without torch's caching allocator, each tensor has its own bounds and starts uninitialised.
sanitize-%: SANITIZED = PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $* \
	--error-exitcode 1 --print-limit 5 $(PYTHON)
sanitize-%: variants
	$(SANITIZED) -m tests.workload
	$(SANITIZED) -m pytest -q tests/test_properties.py tests/switch/test_like_torch.py::test_taken

bench: variants build/transformers/installed
	$(BESIDE_NEWEST_TRANSFORMERS) -m benchmarks.run $(ARGS)

new-sizes: variants
	$(PYTHON) -m benchmarks.new_sizes $(ARGS)

sweep: variants
	$(PYTHON) -m benchmarks.sweep $(ARGS)

switch: variants
	$(PYTHON) -m benchmarks.switch.sweep
	$(PYTHON) -m benchmarks.switch.programs
	$(PYTHON) -m benchmarks.switch.ladder

backend: variants
	$(PYTHON) -m benchmarks.compiled.programs
	$(PYTHON) -m benchmarks.compiled.ladder
	$(PYTHON) -m benchmarks.compiled.calls

graphs: variants
	$(PYTHON) -m benchmarks.graphs.sweep
	$(PYTHON) -m benchmarks.graphs.programs

ranks: variants
	$(PYTHON) -m benchmarks.ranking.sweep $(ARGS)

generate: variants build/transformers/installed
	$(BESIDE_NEWEST_TRANSFORMERS) -m benchmarks.generate $(ARGS)

figures: $(SETUP)
	$(PYTHON) -m benchmarks.figures $(ARGS)

variants: $(SETUP)
	$(PYTHON) scripts/build_variants.py

.venv/bin/python:
	python3 -m venv .venv

.venv/installed: requirements-dev.txt | .venv/bin/python
	$(PIP) -r requirements-dev.txt
	touch $@
