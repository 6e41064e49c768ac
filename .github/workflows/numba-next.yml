name: Numba's pre-releases

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: make .venv/.has-dev
      # This goes past the upper bound in pyproject.toml, to learn whether it can be raised.
      - run: .venv/bin/python -m pip install --pre --upgrade numba llvmlite
      - run: .venv/bin/python -m fastot versions
      - run: make test test-plain
