# shellcheck shell=bash
# Shared by the scripts beside it, which source it.
set -euo pipefail
shopt -s inherit_errexit

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
TOOLS=${CLUSTER_TOOLS:-/var/tmp/pitstop-tools${CLUSTER_KUBERNETES:+-$CLUSTER_KUBERNETES}}
CHECKERS=/var/tmp/pitstop-checkers
KUBERNETES=${CLUSTER_KUBERNETES:-1.34.3}
export PATH=$TOOLS/bin:$PATH:/usr/sbin:$CHECKERS/bin

say() { printf '\n== %s\n' "$*"; }

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

has_docker() { has docker && docker info >/dev/null 2>&1; }

has_helm4() { [[ $(helm version --short 2>/dev/null) == v4.* ]]; }

# buildah leaves read-only folders, which only root could empty.
remove_folder() {
  chmod -R u+rwX "$1"
  rm -rf "$1"
}

# await WHAT COMMAND... runs COMMAND until it succeeds.
await() {
  local what=$1
  local -i deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "timed out waiting for $what"
    sleep 0.3
  done
}

install_packages() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  if ((EUID != 0)) || ! has apt-get; then fail "install these first: $*"; fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Installs each program that is missing, from the Debian package of its name.
need() {
  local program
  for program; do has "$program" || install_packages "$program"; done
}

need_rust() {
  has cargo || fail "install Rust 1.95 or later first, with rustup"
  has cc || install_packages build-essential
}

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

need_kubernetes() {
  [[ -x $TOOLS/bin/kubelet ]] ||
    "$(conda_client)" create -y -q -p "$TOOLS" -c conda-forge kubernetes-{client,node,server}="$KUBERNETES" kubernetes-helm=4.2
}

# need_checker PROGRAM [PACKAGE COMMAND] installs it if it is missing, in a folder of its own.
need_checker() {
  has "$1" && return
  "$(conda_client)" create -y -q -p "$CHECKERS/$1" -c conda-forge "${2:-$1}"
  mkdir -p "$CHECKERS/bin"
  ln -sf "$CHECKERS/$1/bin/${3:-$1}" "$CHECKERS/bin/$1"
}

need_helm3() { need_checker helm3 kubernetes-helm=3 helm; }

# static_binary dev|release builds Pitstop with no shared libraries, and prints its path.
static_binary() {
  need_rust
  (cd "$ROOT" && cargo rustc --locked --profile "$1" --bin pitstop -- -C target-feature=+crt-static) >&2
  echo "$TARGET/${1/#dev/debug}/pitstop"
}

# install_chart NAME:TAG [HELM OPTION...] installs Pitstop in the throwaway cluster, under the restricted level.
# CHART names another chart than the working tree's.
install_chart() {
  local image=$1 cluster=$ROOT/scripts/cluster
  shift
  "$cluster" exec kubectl apply -f - >/dev/null <<YAML
apiVersion: v1
kind: Namespace
metadata: {name: pitstop-system, labels: {pod-security.kubernetes.io/enforce: restricted}}
YAML
  "$cluster" exec helm upgrade --install pitstop "${CHART:-$ROOT/charts/pitstop}" --namespace pitstop-system --wait --timeout 2m \
    --set-string "image.repository=${image%:*},image.tag=${image##*:}" "$@" >/dev/null
}

# load_binary PATH gives every node an image of that static binary, and prints its name.
load_binary() {
  local image
  image=localhost/pitstop:test-$(cksum <"$1" | cut -d' ' -f1)
  PITSTOP_TEST_BINARY=$1 "$ROOT/scripts/image" "$image" "$CLUSTER_STATE/pitstop.tar" >&2
  "$ROOT/scripts/cluster" load "$CLUSTER_STATE/pitstop.tar" >&2
  echo "$image"
}

# install_binary PATH [HELM OPTION...] installs the chart with that image.
install_binary() {
  local image
  image=$(load_binary "$1")
  install_chart "$image" --force-conflicts "${@:2}"
}

# Builds the cluster tests, and prints their path.
cluster_suite() {
  (cd "$ROOT" && cargo test --locked --test cluster --no-run --message-format json-render-diagnostics) |
    jq -r 'select(.target.name == "cluster" and .executable).executable'
}
