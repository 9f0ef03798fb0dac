# The engine suite: the built wheel on Flink, Spark, Prism, PySpark and Hadoop. It needs a JDK, mvn,
# go and micromamba. `make test-engines ENGINE_TESTS="-k prism"` runs a subset.

# The Java runners work with the newer Python SDK that pyproject.toml requires.
ENGINE_BEAM := 2.77.0
ENGINE_PRISM := 2.79.0
ENGINES := .engines
# Each is a profile of tests/engines/jars/pom.xml.
JAVA_ENGINES := $(addprefix $(ENGINES)/,flink-1.20 flink-2.1 spark-3 spark-4 hadoop)
ENGINE_VENV := $(ENGINES)/venv

.PHONY: engines test-engines

# The symbolic links select the recommended releases for a single machine.
engines: $(JAVA_ENGINES) $(ENGINES)/prism
	rm -rf $(ENGINES)/flink $(ENGINES)/spark
	ln -s flink-1.20 $(ENGINES)/flink
	ln -s spark-4 $(ENGINES)/spark

$(JAVA_ENGINES): tests/engines/jars/pom.xml engines.mk
	tests/engines/fetch.sh $(@F) $(ENGINE_BEAM) $@

$(ENGINES)/prism: engines.mk
	tests/engines/fetch.sh prism $(ENGINE_PRISM) $@

$(ENGINE_VENV)/ready: pyproject.toml .python-version engines.mk | $(UV)
	$(UV) venv --quiet --clear $(@D)
	$(UV) pip install --quiet --python $(@D) psutil 'pyspark[sql]' pytest pytest-timeout '.[s3]'
	touch $@

test-engines: engines $(WEED) $(ENGINE_VENV)/ready
	$(UV) build --quiet --wheel --clear --out-dir $(ENGINES)/dist .
	$(UV) pip install --quiet --python $(ENGINE_VENV) --no-deps --reinstall $(ENGINES)/dist/*.whl
	$(ENGINE_VENV)/bin/pytest tests/engines $(ENGINE_TESTS)
