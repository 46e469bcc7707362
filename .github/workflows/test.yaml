name: Test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read

jobs:
  lints:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v5
    - uses: ./.github/actions/setup
    - uses: Swatinem/rust-cache@v2
    - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends prometheus
    - run: .ci/run
      env:
        LINTS_ONLY: "1"
        CARGO_TARGET_DIR: ${{ github.workspace }}/target

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.30", "1.31", "1.32", "1.33", "1.34", "1.35", "1.36", "1.37"]
    steps:
    - uses: actions/checkout@v5
    - uses: ./.github/actions/setup
    - uses: Swatinem/rust-cache@v2
    - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends tmux lua5.1
    - run: scripts/test-on-kind ${{ matrix.kubernetes }}
