# shellcheck shell=bash
# Installs conda-forge's UCX releases, outside the checkout.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

conda_cache=${REBOUND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rebound}

# ucx_prefix VERSION: prints where a release such as 1.22 is, having installed it if need be.
ucx_prefix() {
  [[ ${1-} =~ ^1\.[0-9]+$ ]] || fail "not a UCX release such as 1.22: ${1-}"
  local prefix=$conda_cache/ucx-$1
  if ! compgen -G "$prefix/conda-meta/ucx-*.json" >/dev/null; then
    command -v micromamba >/dev/null || fail "installing UCX $1 needs micromamba on PATH"
    # Its dependencies would bring an rdma-core that hides the system's, and perhaps CUDA.
    timeout 600 micromamba create --quiet --yes --prefix "$prefix" --no-deps \
      --override-channels --channel conda-forge "ucx=$1" >&2 ||
      fail "cannot install UCX $1 from conda-forge"
  fi
  echo "$prefix"
}

# Lets build folders share what they compile alike: all that includes no header of UCX's.
share_compilations() {
  command -v ccache >/dev/null || fail "ccache is not installed"
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_NOHASHDIR=1
}
