# shellcheck shell=bash
# Installs programs from conda-forge, with their dependencies, outside the checkout.
# shellcheck source=scripts/lib/ucx.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/ucx.sh"

# conda_install FOLDER PACKAGE...: FOLDER is below $conda_cache.
conda_install() {
  command -v micromamba >/dev/null || fail "installing $2 needs micromamba on PATH"
  timeout 600 micromamba create --quiet --yes --prefix "$conda_cache/$1" \
    --override-channels --channel conda-forge "${@:2}" || fail "cannot install $2 from conda-forge"
}
