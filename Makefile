PYTHON ?= python3
VENV ?= .venv
RELEASE := 0dc504d
BIN := $(VENV)/bin
# Where this is set, each process that a test starts compiles hflow and the tests again.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# Between them, these use every dependency but Airflow and the models' runtimes.
LOWEST_TESTS := $(addprefix tests/, \
  catalog/test_views.py container/test_containers.py curate/test_curating.py \
  episode/test_canonical.py exporters/test_round_trips.py \
  formats/test_bag_export.py formats/test_bags.py formats/test_zarr.py \
  hub/test_upload.py messages models/test_questions.py record/test_logging.py \
  release/test_format_1.py report/test_report.py test_docs.py \
  store/test_buckets.py::test_a_bucket_gives_what_a_disk_gives \
  store/test_buckets.py::test_a_large_object_goes_in_parts_and_only_once \
  ui/test_serving.py video/test_pictures.py)

.PHONY: quickstart collect docs test test-slow test-buckets test-azure test-durability test-airflow test-docs test-ui test-installed test-upgrade test-lowest bench-recorder lint format constraints

quickstart: $(VENV)/.core  ## Try it: make quickstart [RECORDINGS=folder]
	@$(BIN)/python quickstart/run.py $(if $(RECORDINGS),"$$RECORDINGS")

collect: $(VENV)/.ui  ## Record episodes on a simulated rig, from the Collect page
	@$(BIN)/hflow ui -w quickstart/output/collected --collect quickstart/rig.py

docs: $(VENV)/.docs  ## The manual and the references as a site, in build/docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build --strict

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --dist loadfile

test-slow: $(VENV)/.dev  ## Real footage, property tests, and tests that start processes
	$(BIN)/pytest --numprocesses auto --dist loadfile -m 'slow and not (buckets or durability or formats or installed or ui)'

test-buckets: $(VENV)/.dev  ## Sources and workspaces on a real S3 server
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'buckets and not (durability or airflow or docs or formats or ui)'

test-azure: $(VENV)/.dev  ## The same on Azure's emulator: npm install azurite
	$(BIN)/pytest -m azure tests/store

test-durability: $(VENV)/.dev  ## The slow ones: kills, full disks, outages and racing writers
	$(BIN)/pytest --numprocesses auto -m durability

test-airflow: $(VENV)/.airflow  ## The DAGs under real schedulers; see docs/architecture.md
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m airflow tests/scheduling

test-docs: $(VENV)/.airflow  ## The manual's examples, as a reader would follow them
	$(BIN)/pytest --numprocesses auto -m docs tests/test_docs.py

test-ui: $(VENV)/.dev  ## The review page in headless Chromium, and the notebook
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m ui

test-installed: $(VENV)/.dev  ## From a wheel on Python 3.11, and from git on 3.13
	$(BIN)/pytest -m installed tests/release tests/formats

test-upgrade: $(VENV)/.dev .venv-released/.ready  ## Workspaces of the first release, and both at once
	$(BIN)/pytest -m upgrade tests/release

test-lowest: .venv-lowest/.ready  ## With each dependency at the lowest version that pyproject.toml allows
	.venv-lowest/bin/pytest --numprocesses auto --dist loadfile -m 'not (docs or durability or formats or ui)' $(LOWEST_TESTS)

bench-recorder: $(VENV)/.core  ## Three cameras and 500 Hz of joints for a minute
	$(BIN)/python benchmarks/recorder.py

include tests/formats/tools.mk
include tests/models/models.mk

lint: $(VENV)/.airflow
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

constraints: $(VENV)/.airflow $(VENV)/.docs  ## Pin what is installed
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

.env:  ## Fresh secrets for docker-compose.yaml
	@mkdir -p recordings workspace
	@umask 077; { \
	  echo "AIRFLOW_UID=$$(id -u)"; \
	  for name in POSTGRES_PASSWORD REDIS_PASSWORD AIRFLOW_SECRET_KEY; do \
	    echo "$$name=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(32))')"; \
	  done; \
	  echo "AIRFLOW_JWT_SECRET=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(40))')"; \
	  echo "AIRFLOW_FERNET_KEY=$$($(PYTHON) -c 'import secrets; print(secrets.token_urlsafe(32))')="; \
	} > $@

.venv-released/.ready: constraints.txt
	$(PYTHON) -m venv --clear .venv-released
	git archive --prefix=hflow/ --output=.venv-released/release.tar $(RELEASE)
	.venv-released/bin/python -m pip install --quiet --no-compile --constraint constraints.txt .venv-released/release.tar
	@touch $@

.venv-lowest/.ready: pyproject.toml tests/release/lowest.py
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) tests/release/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet --no-compile --only-binary :all: --constraint .venv-lowest/constraints.txt --editable '.[test]'
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hflow needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.ui: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[ui]'
	@touch $@ $(VENV)/.core

$(VENV)/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[docs]'
	@touch $@ $(VENV)/.ui $(VENV)/.core

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.ui $(VENV)/.core

$(VENV)/.airflow: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,celery]' apache-airflow-providers-cncf-kubernetes statsd
	@touch $@ $(VENV)/.dev $(VENV)/.core
