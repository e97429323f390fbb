# Needs a C compiler, make and Python 3.11 or later. All else is fetched into build/.
#
#   make run        build for this machine, then check and time one reference case of each set;
#                   FULL=1 for all of them
#   make test       the C and Python tests, on every ISA of this machine; ISAS=avx2 for one
#   make test-neon  the same on an emulated aarch64; needs Debian's cross-compiler and qemu-user
#   make bench      the benchmark against other libraries
#   make examples   run every example
#   make lint       formatting, static analysis and types
#   make clean
#
# ARGS goes to pytest or the benchmark, and WERROR=1 makes compiler warnings errors.

PYTHON ?= python3
WERROR ?= 0
ISAS ?= $(if $(filter aarch64 arm64,$(shell uname -m)),neon,avx512bf16 avx512 avx2) scalar

.PHONY: run test test-neon bench examples lint clean FORCE
.DELETE_ON_ERROR:
.SECONDARY:
.DEFAULT_GOAL := run

# ---- Building ------------------------------------------------------------------------------------

C_FILES := $(shell find include src python tests examples bench -regex '.*\.\(c\|h\|[ch]pp\|cuh?\)')
SOURCES := pyproject.toml CMakeLists.txt $(C_FILES) \
    $(shell find cmake src python tests/c examples -type f -not -path '*/__pycache__/*')

TOOLS := $(CURDIR)/build/env/tools/bin
PIP := -m pip --quiet --disable-pip-version-check

WHEEL = PATH="$(TOOLS):$$PATH" $(TOOLS)/python $(PIP) wheel . --no-deps --no-build-isolation \
    -Ccmake.define.LANEWISE_WERROR=$(WERROR) -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON

# One CMake tree gives the libraries, the wheel, the C tests and the C example.
BUILD = $(WHEEL) $(addprefix -Ccmake.define.LANEWISE_,TESTS=ON EXAMPLES=ON CUDA=OFF)

# $(call requirements,KEYS) lists what pyproject.toml has under those keys.
requirements = $(PYTHON) -c 'import tomllib; \
    print(*tomllib.load(open("pyproject.toml", "rb"))$(foreach key,$1,["$(key)"]), sep="\n")'

# Writes its input to the target only if they differ, so that what depends on it stays up to date.
update = { mkdir -p $(@D); new=$$(cat); echo "$$new" | cmp -s - $@ || echo "$$new" > $@; }

build/options: FORCE
	@echo WERROR=$(WERROR) | $(update)

# This one also serves `make run`, which a second environment would delay.
build/env/tools.txt: pyproject.toml
	@{ $(call requirements,build-system requires); printf '%s\n' build cmake ninja 'pip>=23.1'; \
	    $(call requirements,project optional-dependencies run); } | $(update)

# Each extra in pyproject.toml has an environment of its own, build/env/EXTRA.
build/env/%.txt: pyproject.toml
	@{ $(call requirements,project dependencies); \
	    $(call requirements,project optional-dependencies $*); } | $(update)

build/env/%/ready: build/env/%.txt
	@echo "Installing into $(@D):" $$(cat $<)
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/python $(PIP) install -r $<
	@touch $@

build/wheel/ready: $(SOURCES) build/options build/env/tools/ready
	@echo "Building Lanewise for every ISA, with its C tests"
	@rm -rf $(@D)
	@$(BUILD) -Cbuild-dir=build/native --wheel-dir $(@D)
	@touch $@

build/env/%/lanewise: build/env/%/ready build/wheel/ready
	$(@D)/bin/python $(PIP) install --no-deps --force-reinstall build/wheel/*.whl
	@touch $@

# A back end's own build, as a package to put on PYTHONPATH. Its target sets DEFINES for CMake.
build/%/site/ready: $(SOURCES) build/options build/env/tools/ready
	@echo "Building Lanewise for $*"
	@rm -rf $(@D) build/$*/wheel
	@$(WHEEL) -Cbuild-dir=build/$*/native --wheel-dir build/$*/wheel \
	    $(addprefix -Ccmake.define.,$(DEFINES))
	@$(PYTHON) -m zipfile --extract build/$*/wheel/*.whl $(@D)
	@touch $@

clean:
	rm -rf build

# ---- Running -------------------------------------------------------------------------------------

# The architectures of this machine's GPUs, such as 90-real, if they and nvcc are recent enough.
GPU_ARCHITECTURES = $(shell \
    nvcc --version 2>/dev/null | grep -Eq 'release (12\.[89]|1[3-9]|[2-9][0-9])' && \
    nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sort -u | \
    awk -F. '/^[0-9]+\.[0-9]$$/ && $$1 >= 8 { print $$1 $$2 "-real" }' | paste -sd';')

build/run/options: FORCE
	@architectures='$(GPU_ARCHITECTURES)'; \
	if [ -n "$$architectures" ]; then echo LANEWISE_CUDA=ON CMAKE_CUDA_ARCHITECTURES=$$architectures; \
	else echo LANEWISE_CUDA=OFF; fi | $(update)

# Unlike pip, `build` shows Ninja's progress. The tree is as deep as build/native, for ccache's sake.
build/run/site/ready: $(SOURCES) build/options build/run/options build/env/tools/ready
	@echo "Building Lanewise for this machine: $$(cat build/run/options)"
	@rm -rf $(@D) build/run/wheel
	@PATH="$(TOOLS):$$PATH" $(TOOLS)/pyproject-build --wheel --no-isolation --skip-dependency-check \
	    --outdir build/run/wheel -Cbuild-dir=build/run -Clogging.level=ERROR \
	    $(addprefix -Ccmake.define.,LANEWISE_SIMD=native LANEWISE_WERROR=$(WERROR)) \
	    -Ccmake.define.CMAKE_INSTALL_MESSAGE=NEVER $$(sed 's/[^ ]*/-Ccmake.define.&/g' build/run/options)
	@$(PYTHON) -m zipfile --extract build/run/wheel/*.whl $(@D)
	@touch $@

run: build/run/site/ready
	PYTHONPATH=$(<D) $(TOOLS)/python -m bench.run $(if $(filter 1,$(FULL)),--full)

# Long enough for a mirror of Hugging Face to fetch a model. An inherited value of over 24 days would
# overflow in huggingface_hub's HTTP client.
examples test-torch bench-models: export HF_HUB_ETAG_TIMEOUT := 86400

examples: build/env/examples/lanewise
	$(TOOLS)/ctest --test-dir build/native/examples --verbose --no-tests=error
	set -e; for example in examples/*.py; do echo "== $$example"; $(<D)/bin/python $$example; done

include bench/bench.mk

# ---- Testing -------------------------------------------------------------------------------------

# Test processes run side by side, where threads that spin would take each other's cores.
test test-neon: export OMP_WAIT_POLICY := passive
test test-neon: export OPENBLAS_NUM_THREADS := 1

CTEST := $(TOOLS)/ctest --output-on-failure --no-tests=error --parallel 2
PYTEST := -m pytest --quiet --numprocesses=auto --dist=worksteal -rfEs

test: build/env/test/lanewise
	$(CTEST) --test-dir build/native/tests/c
	$(<D)/bin/python $(PYTEST) tests/python $(ARGS)
	set -e; for isa in $(ISAS); do echo "== $$isa"; \
	    LANEWISE_ISA=$$isa $(<D)/bin/python $(PYTEST) tests/conformance $(ARGS); done

build/neon/python: tests/neon/fetch-python build/env/test.txt build/env/tools/ready
	PATH="$(TOOLS):$$PATH" $< $(@D) build/env/test.txt

# The extension uses only the stable ABI, for which this machine's Python headers serve.
build/neon/lanewise: $(SOURCES) tests/neon/aarch64.cmake build/options build/neon/python
	@echo "Building Lanewise for aarch64"
	@rm -rf $(@D)/wheel
	@$(BUILD) -Cbuild-dir=$(@D)/native --wheel-dir $(@D)/wheel \
	    -Ccmake.define.CMAKE_TOOLCHAIN_FILE=$(CURDIR)/tests/neon/aarch64.cmake
	$(PYTHON) -m zipfile --extract $(@D)/wheel/*.whl $(@D)/site-packages
	@touch $@

test-neon: build/neon/lanewise
	$(CTEST) --test-dir $(<D)/native/tests/c
	LANEWISE_ISA=neon $(<D)/python $(PYTEST) tests/conformance -m "not large" $(ARGS)

# The frameworks and back ends.
include $(wildcard tests/*/*.mk)

# ---- Linting -------------------------------------------------------------------------------------

# The benchmark compiles its own C, of which one file needs oneDNN's headers.
BENCH_C := $(filter-out %/onednn.c,$(filter bench/%.c,$(C_FILES)))

lint: build/env/lint/ready build/wheel/ready
	$(<D)/bin/clang-format --dry-run --Werror $(C_FILES)
	$(<D)/bin/ruff format --check .
	$(<D)/bin/ruff check .
	$(<D)/bin/mypy
	$(PYTHON) .ci/tidy.py $(<D)/bin/clang-tidy build/native $(BENCH_C)
