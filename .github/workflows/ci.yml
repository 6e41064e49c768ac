name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.command }} (Python ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", command: .ci/run }
          - { python: "3.11", command: make test-slow }
          - { python: "3.11", command: make test-bounds-all }
          - { python: "3.11", command: make test-package }
          - { python: "3.11", command: make test-plain }
          - { python: "3.11", command: make test-tbb }
          - { python: "3.11", command: make test-lowest }
          - { python: "3.11", command: make test-lowest-torch }
          - { python: "3.15", command: make test-newest }
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: ${{ matrix.command }}

  platforms:
    name: tests (${{ matrix.os }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04-arm, windows-2025] # The first two are ARM.
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: python -m pip install --editable ".[dev]"
      - run: python -m fastot precompile
      - run: python -m pytest -n auto --dist loadfile --ignore tests/bench
