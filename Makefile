.PHONY: run test test-gpu test-all test-with-tools test-api test-browser test-fleet test-opencv \
	test-gstreamer test-limits test-own test-watch test-python test-ros test-install test-aarch64 lint lint-scripts setup header ptx wheel

# Ends a program that hangs. scripts/test.sh does that for Rust's tests.
LIMITED = timeout --foreground --verbose --kill-after=10

# Five seconds of a synthetic scene, on the GPU if there is one.
run: setup
	cargo run --release --locked -- run --duration 5s

# The Python package for this machine, in dist/.
wheel: setup
	bash -ec 'source scripts/tools.sh; build_wheel dist'

# The tests that need a GPU or a tool are skipped.
test: setup
	cargo build --locked --workspace --all-targets
	scripts/test.sh --workspace --tests
	scripts/test.sh --workspace --test released -- --ignored
	$(LIMITED) 10m cargo test --locked --workspace --doc

# The Rust API against that of release 1.
test-api:
	scripts/check_api.sh

test-gpu: setup
	cargo build --release --locked --workspace
	$(LIMITED) 60m cargo run --release --locked -- selftest --backend cuda
	NEXTEST_PROFILE=gpu RUST_TEST_THREADS=1 scripts/test.sh --release --lib -- --ignored --skip toolkits_ --skip gstreamer::
	$(LIMITED) 30m python3 tests/watch/on_gpu.py target/release/steadyframe
	PYTHONPATH=python STEADYFRAME_LIBRARY=$$PWD/target/release/libsteadyframe_c.so \
		$(LIMITED) 30m python3 tests/python/on_gpu.py target/release/steadyframe
	PYTHONPATH=python STEADYFRAME_LIBRARY=$$PWD/target/release/libsteadyframe_c.so \
		$(LIMITED) 10m python3 tests/python/culprits_on_gpu.py
	PYTHONPATH=python STEADYFRAME_LIBRARY=$$PWD/target/release/libsteadyframe_c.so \
		$(LIMITED) 10m python3 tests/python/preview_on_gpu.py
	PYTHONPATH=python STEADYFRAME_LIBRARY=$$PWD/target/release/libsteadyframe_c.so \
		$(LIMITED) 10m python3 tests/python/sets_on_gpu.py
	scripts/check_gstreamer.sh --build
	$(LIMITED) 30m python3 tests/gstreamer/on_gpu.py target/release/steadyframe target/gstreamer

test-browser: setup
	scripts/check_browser.sh

test-fleet: setup
	bash -ec 'source scripts/tools.sh; need_unpacked prometheus; \
		PATH=$$TOOLS/prometheus/usr/bin:$$PATH scripts/test.sh --workspace --test command -- --ignored fleet'

# Users' own kernels, C programs and Python readers.
test-own: setup
	capi/check.sh
	scripts/check_own_work.sh

test-gstreamer: setup
	scripts/check_gstreamer.sh

# Quotas, freezers, real-time throttling and a full disk, in cgroups and a file system that the tests
# make. It needs root.
test-limits: setup
	NEXTEST_TEST_THREADS=1 RUST_TEST_THREADS=1 scripts/test.sh --workspace --test command -- --ignored culprits:: history::

test-watch: setup
	scripts/test.sh --workspace --test command -- --ignored watch::

test-opencv: setup
	cargo build --locked --workspace --all-targets
	bash -ec 'source scripts/tools.sh; need_python; \
		for script in scripts/compare_with_opencv.py scripts/compare_geometry.py; do \
			limited 10m $$TOOLS/python/bin/python $$script $${CARGO_TARGET_DIR:-target}/debug/steadyframe; \
		done'

# The Python package on the oldest and the newest Python, its examples, and an installation from git.
test-python: setup
	scripts/check_python.sh

# The ROS 2 node, built by colcon, in a network namespace of its own.
test-ros: setup
	scripts/check_ros.sh

# An installation from the crate's archive, and one from git.
test-install: setup
	scripts/check_install.sh

# The aarch64 build under emulation, and against a real camera driver.
test-aarch64:
	cross/build.sh --test

# Every test that needs no GPU.
test-all: test test-with-tools

test-with-tools: test-gstreamer test-watch test-opencv test-browser test-fleet test-own test-python test-ros \
	test-install test-api test-aarch64

lint:
	.ci/run lint

# The part of `make lint` that is about shell, Python and the live page.
lint-scripts:
	scripts/lint_scripts.sh

setup:
	@bash -ec 'source scripts/tools.sh; need_packages build-essential libclang-dev'

# After a change in capi/.
header:
	STEADYFRAME_WRITE_HEADER=1 cargo test --locked --workspace --test header

# After a change in kernels/.
ptx:
	kernels/build.sh
