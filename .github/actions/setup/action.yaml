name: Set up
description: Installs the versions of Rust, Helm and kind that the workflows use.
inputs:
  kubernetes-tools:
    description: Whether to install Helm and kind too.
    default: "true"
runs:
  using: composite
  steps:
  - shell: bash
    run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
  - if: inputs.kubernetes-tools == 'true'
    uses: azure/setup-helm@v4
    with:
      version: v4.2.0
  - if: inputs.kubernetes-tools == 'true'
    uses: helm/kind-action@v1
    with:
      version: v0.32.0
      kubectl_version: v1.34.3
      install_only: true
