name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  OUT: ${{ github.workspace }}/package

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  cli:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
    # The scripts need a newer one than macOS has.
    - run: brew install bash
      if: runner.os == 'macOS'
    - uses: ./.github/actions/setup
      with:
        kubernetes-tools: "false"
    - run: scripts/package check "$GITHUB_REF_NAME"
    - run: scripts/package cli
    - uses: actions/upload-artifact@v4
      with:
        name: cli-${{ matrix.runner }}
        path: package

  publish:
    needs: [test, cli]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ghcr.io/${{ github.repository }}
    steps:
    - uses: actions/checkout@v5
    - uses: ./.github/actions/setup
    - uses: actions/download-artifact@v5
      with:
        pattern: cli-*
        path: package
        merge-multiple: true
    - uses: docker/login-action@v3
      with:
        registry: ghcr.io
        username: ${{ github.actor }}
        password: ${{ github.token }}
    - run: scripts/package image "$IMAGE"
    - run: scripts/package chart "$IMAGE" "ghcr.io/$GITHUB_REPOSITORY_OWNER/charts"
    - run: scripts/package index "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
    - run: scripts/package publish "$GITHUB_REF_NAME"
