VENV := .venv
# A second interpreter for tests and benchmarks: datasketches has no wheel for Python 3.14.
DATASKETCHES_VENV := .venv-datasketches
# uv provides the interpreter that .python-version names. It is installed here if PATH has none.
UV := $(or $(shell command -v uv),$(CURDIR)/.uv/bin/uv)

MAIN_JOB := --by carrier,month -a 'n=count()' -a 'delay=mean(dep_delay)' \
	-a 'sd=stddev(dep_delay)' -a 'worst=max(arr_delay)' -a 'planes=approx_distinct(tailnum)'

# Whole commands, the manual's examples, and the longest property tests.
SLOW_TESTS := tests/test_docs.py tests/test_recipes.py tests/cli tests/benchmarks tests/states \
	tests/patterns/graphs tests/pipelines/incremental tests/pipelines/test_type_checks.py \
	tests/pipelines/io/test_round_trip.py tests/pipelines/io/test_delimited_round_trip.py \
	tests/monoids/test_laws.py tests/monoids/test_fixed_width.py tests/monoids/test_typing.py \
	tests/_internal/test_kernel_cache.py
PYTEST := $(VENV)/bin/pytest -q --numprocesses=auto --dist=worksteal

.PHONY: example test test-slow test-wheel lint reference bench datasketches

example: $(VENV)/has-monoidal
	$(VENV)/bin/monoidal aggregate examples/flights.csv $(MAIN_JOB)

test: $(VENV)/has-test datasketches
	$(PYTEST) $(addprefix --ignore=,$(SLOW_TESTS))

test-slow: $(VENV)/has-test datasketches
	$(PYTEST) $(SLOW_TESTS)

# Installed outside the checkout, from the wheel and from a git URL, the command must print what
# the checkout prints. The git URL installs the last commit.
test-wheel: $(VENV)/has-monoidal
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(VENV)/bin/monoidal aggregate examples/flights.csv $(MAIN_JOB) >"$$scratch/expected.csv"; \
	$(UV) build --quiet --wheel --out-dir "$$scratch" .; \
	cp examples/flights.csv "$$scratch"; cd "$$scratch"; \
	export UV_TOOL_DIR="$$scratch/tools" UV_TOOL_BIN_DIR="$$scratch/bin"; \
	for source in ./*.whl "git+file://$(CURDIR)"; do \
		$(UV) tool install --quiet --python $(file <.python-version) "$$source"; \
		bin/monoidal aggregate flights.csv $(MAIN_JOB) | diff - expected.csv; \
		$(UV) tool uninstall --quiet monoidal; \
	done

reference: $(VENV)/has-docs
	$(VENV)/bin/pdoc --docformat google --output-directory build/reference monoidal.monoids \
		monoidal.sketches monoidal.pipelines monoidal.patterns monoidal.runners monoidal.laws

lint: $(VENV)/has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# `make bench ARGS="aggregation --scale 0.1"` runs a part, or a smaller size.
bench: $(VENV)/has-bench $(DATASKETCHES_VENV)/has-beam
	$(UV) pip install --quiet --python $(VENV) --no-deps daft
	$(VENV)/bin/python -m benchmarks $(ARGS)

datasketches: $(DATASKETCHES_VENV)/has-datasketches

# Run outside the checkout, where pyenv would resolve python3 through .python-version.
$(CURDIR)/.uv/bin/uv:
	cd / && python3 -m venv $(CURDIR)/.uv
	.uv/bin/python -m pip install --quiet uv

$(VENV)/has-monoidal: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear $(VENV)
	$(UV) pip install --quiet --python $(VENV) --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-monoidal
	$(UV) pip install --quiet --python $(VENV) --editable '.[$*]'
	touch $@

$(DATASKETCHES_VENV)/has-datasketches: | $(UV)
	$(UV) venv --quiet --clear --no-project --python '>=3.11,<3.14' $(@D) || \
		{ echo 'The datasketches package needs Python 3.11 to 3.13; install one.' >&2; exit 1; }
	$(UV) pip install --quiet --python $(@D) --only-binary datasketches datasketches
	touch $@

# Plain Beam peers get the versions of Beam and PyArrow that Monoidal runs on.
$(DATASKETCHES_VENV)/has-beam: $(DATASKETCHES_VENV)/has-datasketches $(VENV)/has-bench
	$(UV) pip freeze --quiet --python $(VENV) | grep -E '^(apache-beam|pyarrow)==' | \
		$(UV) pip install --quiet --python $(@D) --requirements -
	touch $@

include storage.mk engines.mk
