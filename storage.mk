# The storage suite: the file-system contract and the commands on real S3 and HDFS servers, which
# the tests start on loopback. It needs micromamba, a JDK and mvn.

WEED := .engines/seaweedfs/bin/weed
HDFS_JARS := .engines/hdfs
STORAGE_VENV := .engines/storage-venv

.PHONY: test-storage

$(WEED):
	micromamba create --quiet --yes --prefix $(CURDIR)/.engines/seaweedfs --channel conda-forge seaweedfs

$(HDFS_JARS): tests/support/hdfs/pom.xml
	rm -rf $@ $@.partial
	mvn --quiet --batch-mode --ignore-transitive-repositories --file $< \
		dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$@.partial \
		-DmarkersDirectory=$(CURDIR)/$@.partial/markers
	mv $@.partial $@

# An environment of its own, because the cloud SDKs slow down every import of Beam.
$(STORAGE_VENV)/ready: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[azure,gcs,hdfs,laws,s3]' mock pytest
	touch $@

test-storage: $(STORAGE_VENV)/ready $(WEED) $(HDFS_JARS)
	$(STORAGE_VENV)/bin/pytest -q tests/storage -m remote
