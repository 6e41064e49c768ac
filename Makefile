# Each target makes the virtual environment that it needs. See docs/benchmarks.md for the timings.
PYTHON ?= python3
VENV ?= .venv
# One peer installs TBB, which changes Numba's threading layer, so the peers live apart.
COMPARE_VENV ?= .venv-compare
# The peer of the jets needs NumPy 1.
JETS_VENV ?= .venv-jets
BASE ?= HEAD~1

BIN := $(VENV)/bin
DEV := $(VENV)/.has-dev
# asv builds an environment for the commits, so its own needs nothing of ours.
ASV_VENV ?= .venv-asv
ASV := $(ASV_VENV)/bin/asv
# Only the workloads of the PyTorch losses need PyTorch in that environment.
ASV_CONFIG = $(if $(filter torch-%,$(or $(W),torch-all)),.asv-torch.json,asv.conf.json)
ONLY = $(foreach name,$(W),--bench '\.$(subst -,_,$(name))(_synthetic)?\.')

.PHONY: demo wheel examples docs lint test test-long test-bounds test-bounds-all test-package
.PHONY: test-slow test-plain test-tbb test-lowest test-newest test-lowest-torch census compare cliffs
.PHONY: bench bench-check bench-check-here bench-check-built asv-continuous asv-publish

demo: $(VENV)/.has-demo
	$(BIN)/python -m fastot.demo $(ARGS)

# The examples on digits take minutes and MNIST, so docs/examples.md has commands for those.
examples: $(DEV)
	cd docs/images && for script in $(filter-out examples/digit_%,$(wildcard examples/*.py)); \
		do $(abspath $(BIN))/python ../../$$script || exit; done

docs: $(VENV)/.has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# By default, the files with the fewest tests would come last, and those are the slowest.
# glibc fills new memory with huge numbers here, so a kernel that reads it before writing shows.
test: $(DEV)
	$(BIN)/python -m fastot precompile
	MALLOC_PERTURB_=1 $(BIN)/python -m pytest -n auto --dist loadfile --no-loadscope-reorder \
		-m "not slow" $(ARGS)

test-slow: $(DEV)
	$(BIN)/python -m pytest -n auto -m slow $(ARGS)

test-long: $(DEV)
	HYPOTHESIS_PROFILE=long $(BIN)/python -m pytest -n auto -m 'hypothesis or untidy' $(ARGS)

test-bounds-all: MORE = tests/exact tests/metrics tests/neighbors tests/tsne tests/matrix/test_pairwise.py \
	tests/entropic/test_barycenter.py tests/entropic/test_separable.py
test-bounds test-bounds-all: $(DEV)
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -n auto --dist loadfile \
		tests/kernels tests/exact/test_emd.py tests/entropic/test_sinkhorn.py $(MORE) $(ARGS)

wheel: $(DEV)
	$(BIN)/python .ci/build_wheel.py dist
	$(BIN)/python -m build --sdist

test-plain: $(DEV)
	FASTOT_TEST_PLAIN=1 $(BIN)/python -m pytest -n auto tests/hosts/test_plain_numba.py $(ARGS)

test-package: $(DEV)
	.ci/package $(BIN)/python

test-lowest: PINS = $(shell grep -oE '"($(PINNED))>=[0-9.]+' pyproject.toml | sed 's/>=/==/; s/"//')
test-lowest: PINNED = numba|numpy|scipy|tqdm|filelock|joblib|platformdirs|pooch|psutil|scikit-learn|matplotlib
test-lowest: MORE = tests/test_estimators.py tests/test_plot.py tests/test_datasets.py \
	tests/matrix/test_out.py tests/hosts/test_machines.py tests/sparse tests/test_docs.py
test-lowest test-newest:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/python -m pip install --quiet --editable . pytest hypothesis pandas $(PINS)
	.venv-$@/bin/python -m pytest tests/test_smoke.py tests/runtime tests/kernels $(MORE) $(ARGS)

test-lowest-torch:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/python -m pip install --quiet --editable . pytest hypothesis pandas POT \
		$(shell grep -oE 'torch>=[0-9.]+' pyproject.toml | sed 's/>=/==/')
	.venv-$@/bin/python -m pytest tests/gradients tests/compat $(ARGS)
# Numba prefers TBB wherever it is installed, so it lives apart. Its library is off the loader's path.
test-tbb:
	test -x .venv-$@/bin/python || $(PYTHON) -m venv .venv-$@
	.venv-$@/bin/python -m pip install --quiet --editable '.[sklearn]' pytest hypothesis tbb
	LD_LIBRARY_PATH="$(CURDIR)/.venv-$@/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
		NUMBA_THREADING_LAYER=tbb .venv-$@/bin/python -m pytest \
		tests/runtime tests/hosts/test_processes.py tests/hosts/test_machines.py $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# docs/convergence.md has its table. A quick slice is among the tests.
census: $(DEV)
	$(BIN)/python -m fastot precompile
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m bench.census $(ARGS)

# The page is written even if a workload fails, so that it shows the failure.
compare: $(COMPARE_VENV)/.has-peers $(JETS_VENV)/.has-wasserstein
	set -f; $(COMPARE_VENV)/bin/python -m bench.compare $(W); status=$$?; \
		if $(COMPARE_VENV)/bin/python -m bench.compare --list $(W) | grep -q ^jets; then \
			$(JETS_VENV)/bin/python -m bench.compare 'jets*' || status=1; fi; \
		$(COMPARE_VENV)/bin/python -m bench.compare --render && exit $$status

cliffs: $(COMPARE_VENV)/.has-peers
	set -f; $(COMPARE_VENV)/bin/python -m bench.cliffs $(ARGS) $(W); status=$$?; \
		$(COMPARE_VENV)/bin/python -m bench.compare --render && exit $$status

bench: $(DEV)
	$(BIN)/python -m pytest bench/test_tracked.py --benchmark-max-time=0.5 \
		--benchmark-min-rounds=3 --benchmark-columns=min,median,rounds $(ARGS)

bench-check: bench-check-here bench-check-built

# Every workload runs on real and on made-up digits. asv takes a process for each figure, so it
# runs one workload of each shape.
bench-check-here: W = exact-w1 perplexity start-warm
bench-check-here: $(DEV) asv-machine
	$(BIN)/python -m pytest bench/test_tracked.py --benchmark-disable -q
	FASTOT_MNIST= $(BIN)/python -m pytest bench/test_tracked.py --benchmark-disable -q -k synthetic
	FASTOT_MNIST= $(BIN)/asv run --python=same --quick --dry-run --show-stderr $(ONLY)

# This is asv as users run it: it builds the last commit in an environment of its own.
bench-check-built: asv-machine
	$(ASV) run --quick --dry-run --show-stderr --bench cloud_linprog.track_share 'HEAD^!'

asv-continuous asv-publish: asv-machine .asv-torch.json
asv-continuous:
	$(ASV) continuous --config $(ASV_CONFIG) --factor 1.15 --split --show-stderr $(ONLY) $(ARGS) \
		$(BASE) HEAD

asv-publish:
	$(ASV) run --config $(ASV_CONFIG) --skip-existing-successful --show-stderr $(ONLY) $(ARGS) \
		'$(BASE)..HEAD'
	$(ASV) publish

.PHONY: asv-machine
asv-machine: $(ASV)
	$(ASV) machine --yes >/dev/null

$(ASV):
	$(PYTHON) -m venv $(ASV_VENV)
	$(ASV_VENV)/bin/python -m pip install --quiet asv virtualenv

.asv-torch.json: asv.conf.json pyproject.toml
	sed "s/ pillow/ pillow $$(grep -oE 'torch==[0-9.]+' pyproject.toml)/" $< > $@

$(VENV)/.has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

$(COMPARE_VENV)/.has-peers: pyproject.toml bench/requirements.txt
	test -x $(COMPARE_VENV)/bin/python || $(PYTHON) -m venv $(COMPARE_VENV)
	$(COMPARE_VENV)/bin/python -m pip install --quiet --editable . -r bench/requirements.txt
	touch $@

$(JETS_VENV)/.has-wasserstein: pyproject.toml
	test -x $(JETS_VENV)/bin/python || $(PYTHON) -m venv $(JETS_VENV)
	$(JETS_VENV)/bin/python -m pip install --quiet --editable . 'numpy<2' wasserstein
	touch $@
