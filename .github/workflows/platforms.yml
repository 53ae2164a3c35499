# What .ci/run can only emulate or link, on real machines.
name: platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux-arm:
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@v6
      - run: rustup update stable
      - run: sudo apt-get update && sudo apt-get install --yes libpthreadpool-dev
      - run: scripts/test

  # The C test programs need Linux, so these run the Rust tests and the examples.
  others:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - run: rustup update stable
      - run: cargo test --locked -p nnpack --features rayon
      - run: |
          cmake -B build -DNNPACK_LIBRARY_TYPE=static -DCMAKE_INSTALL_PREFIX="$PWD/prefix"
          cmake --build build --config Release
          cmake --install build --config Release

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup update stable
      - if: runner.os == 'Linux'
        run: scripts/build-wheel
      - if: runner.os != 'Linux'
        run: python -m pip wheel --no-deps --wheel-dir target/wheels .
      - run: python -m pip install target/wheels/*.whl
      - run: python -m nnpack examples/shapes.onnx --shape image=1x1x8x8
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: target/wheels/*.whl
