# Everything is installed into .venv and built in build/.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
FOUND_PYTHON := $(shell command -v $(PYTHON))
export PATH := $(BIN):$(PATH)
JOBS := $(shell getconf _NPROCESSORS_ONLN)
# With ccache, the C++ tests and the Python module share the libraries' object files.
export CXX
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CCACHE_BASEDIR ?= $(CURDIR)
# The environment with PyG's native packages, which are not on PyPI.
PEERS ?= build/peers

CMAKE_FLAGS := -G Ninja -DISOBATCH_PYTHON_PREFIXES=ON -DPython_EXECUTABLE=$(BIN)/python
LIBRARIES := $(patsubst %/include,%,$(wildcard */include))
CXX_SOURCES := $(shell find $(LIBRARIES) bindings tests benchmarks examples -name '*.[ch]pp')
NATIVE_INPUTS := $(shell find $(LIBRARIES) bindings/src cmake -type f) CMakeLists.txt bindings/CMakeLists.txt

.PHONY: setup demo test test-cpp test-python test-arm test-install test-peers test-gpu bench bench-gpu \
    gpu-wheels has-gpu wheels docs lint lint-release tidy sanitize race format clean

setup: .venv/.isobatch .venv/.test

.venv/.build: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --group build
	touch $@

# Only with --verbose does pip show the compiler's progress.
.venv/.isobatch: .venv/.build $(NATIVE_INPUTS)
	$(BIN)/python -m pip install --verbose --no-build-isolation -Cbuild-dir=build/python -Cinstall.strip=false --editable .
	touch $@

# After isobatch, so that they find the PyTorch that it allows, and fetch no other.
.venv/.test: .venv/.build | .venv/.isobatch
	$(BIN)/python -m pip install --group test
	touch $@

.venv/.lint .venv/.docs .venv/.wheels: .venv/.%: .venv/.build
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

build/release/build.ninja: .venv/.build
	$(BIN)/cmake -B build/release $(CMAKE_FLAGS)

demo: .venv/.isobatch
	$(BIN)/python examples/demo.py $(if $(DATA),--data "$(DATA)")

test: test-cpp test-python

test-cpp: build/release/build.ninja
	$(BIN)/cmake --build build/release
	$(BIN)/ctest --test-dir build/release --output-on-failure --parallel $(JOBS)

# OpenMP's idle threads would otherwise spin on the other workers' cores.
test-python: setup
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4

# It needs the Debian packages that .ci/run lists. PyPI's oneTBB is for x86-64 alone.
test-arm: .venv/.build
	$(BIN)/cmake -B build/arm $(CMAKE_FLAGS) --toolchain cmake/aarch64.cmake
	$(BIN)/cmake --build build/arm --target isobatch_tests
	seq 0 $$(($(JOBS) - 1)) | GTEST_TOTAL_SHARDS=$(JOBS) xargs -P $(JOBS) -I{} \
	    env GTEST_SHARD_INDEX={} qemu-aarch64 build/arm/tests/cpp/isobatch_tests --gtest_brief=1

test-install: setup
	$(BIN)/python tests/install/check_installs.py

wheels: .venv/.wheels
	rm -rf build/wheel dist
	$(BIN)/python -m build --wheel --outdir build/wheel
	$(BIN)/auditwheel repair --wheel-dir dist build/wheel/*.whl
	$(BIN)/auditwheel show dist/*.whl
	$(BIN)/python tests/install/check_installs.py dist/*.whl

docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

build/actionlint/bin/actionlint:
	micromamba create --yes --quiet --prefix $(abspath build/actionlint) --override-channels --channel conda-forge actionlint

lint-release: build/actionlint/bin/actionlint .venv/.wheels
	build/actionlint/bin/actionlint .github/workflows/*.yml
	$(BIN)/cibuildwheel --print-build-identifiers --platform linux
	$(BIN)/cibuildwheel --print-build-identifiers --platform macos

# It has the Python version of .venv, so that one build of the module serves both.
$(PEERS)/bin/pytest: | .venv/.build
	micromamba create --yes --quiet --prefix $(abspath $(PEERS)) --override-channels --channel conda-forge \
	    python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') \
	    pytorch-cpu pytorch_geometric pyg-lib pytorch_scatter pytorch_cluster pytorch_spline_conv \
	    pytorch_sparse scipy hypothesis pytest pytest-timeout

test-peers: setup $(PEERS)/bin/pytest
	rm -rf build/peers-path && mkdir -p build/peers-path/isobatch
	ln -s $(CURDIR)/bindings/isobatch/* build/peers-path/isobatch
	ln -sf $(CURDIR)/.venv/lib/python*/site-packages/isobatch/* build/peers-path/isobatch
	PYTHONPATH=$(CURDIR)/build/peers-path $(PEERS)/bin/python -m pytest -m peers \
	    $$(grep -rlE --include='test_*.py' 'peers|needs_pyg_lib' tests/python)

bench: setup
	$(BIN)/cmake -B build/bench $(CMAKE_FLAGS) -DBUILD_TESTING=OFF -DISOBATCH_BUILD_BENCHMARKS=ON
	$(BIN)/cmake --build build/bench
	$(BIN)/python benchmarks/run.py --native build/bench/benchmarks/cpp \
	    $(if $(DATA),--data "$(DATA)") $(if $(ONLY),--only $(ONLY))

# These use the Python that they find, without a network, and install only into build/gpu.
GPU_PREFIX := $(CURDIR)/build/gpu
GPU_SITE = $(shell $(FOUND_PYTHON) -c "import sysconfig; print(sysconfig.get_path('platlib', 'posix_prefix', {'platbase': '$(GPU_PREFIX)'}))")
GPU_PYTHON = PYTHONPATH=$(GPU_SITE) $(FOUND_PYTHON)
GPU_INSTALL = $(GPU_PYTHON) -m pip install --quiet --no-index --no-deps --ignore-installed --prefix $(GPU_PREFIX)

has-gpu:
	@$(FOUND_PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch sees no GPU')"

gpu-wheels: .venv/.build
	$(BIN)/python -m pip download --quiet --no-deps --dest build/gpu-wheels cmeel-eigen nlohmann-json==3.12.0 \
	    pathspec pybind11 scikit-build-core tbb tbb-devel

build/gpu/.isobatch: $(NATIVE_INPUTS) $(shell find bindings/isobatch -name '*.py')
	$(if $(wildcard build/gpu-wheels/*.whl),$(GPU_INSTALL) build/gpu-wheels/*.whl)
	$(GPU_INSTALL) --no-build-isolation -Cbuild-dir=build/gpu/native -Ccmake.define.FETCHCONTENT_FULLY_DISCONNECTED=ON .
	touch $@

test-gpu: has-gpu build/gpu/.isobatch
	$(GPU_PYTHON) -m pytest -m "gpu or triton" --numprocesses=auto --maxprocesses=8 \
	    $$(grep -rlE --include='test_*.py' 'mark.gpu|PLACES|with_triton|TRITON' tests/python)

bench-gpu: has-gpu build/gpu/.isobatch
	$(GPU_PYTHON) benchmarks/gpu.py $(if $(DATA),--data "$(DATA)")

lint: setup .venv/.lint
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

tidy: .venv/.lint
	$(BIN)/cmake -B build/tidy $(CMAKE_FLAGS) -DISOBATCH_BUILD_PYTHON=ON \
	    -DISOBATCH_BUILD_BENCHMARKS=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	printf '%s\n' $(filter %.cpp,$(CXX_SOURCES)) | \
	    xargs -P $(JOBS) -n 1 $(BIN)/clang-tidy --quiet -p build/tidy

sanitize: setup
	$(BIN)/cmake -B build/sanitize $(CMAKE_FLAGS) -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1" \
	    -DISOBATCH_SANITIZE=address,undefined -DISOBATCH_WERROR=ON -DISOBATCH_BUILD_PYTHON=ON
	$(BIN)/cmake --build build/sanitize
	$(BIN)/ctest --test-dir build/sanitize --output-on-failure --parallel $(JOBS)
	$(BIN)/python tests/sanitize/run_python_tests.py build/sanitize $(CXX)

# Only the prefetcher's own threads: ThreadSanitizer cannot follow a oneTBB that was built without it.
race: .venv/.build
	$(BIN)/cmake -B build/race $(CMAKE_FLAGS) -DCMAKE_BUILD_TYPE=Debug -DISOBATCH_SANITIZE=thread
	$(BIN)/cmake --build build/race --target isobatch_thread_tests
	build/race/tests/cpp/isobatch_thread_tests --gtest_filter='-*Fork*'

format: .venv/.lint
	@$(BIN)/clang-format -i $(CXX_SOURCES)
	$(BIN)/ruff check --fix --quiet --select I .
	$(BIN)/ruff format .

clean:
	rm -rf build dist .venv/.isobatch
