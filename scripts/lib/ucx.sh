# shellcheck shell=bash
# Installs conda-forge's UCX releases and other programs, outside the checkout.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

conda_cache=${REBOUND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rebound}

# has_conda WHAT: Debian has no micromamba. Without it, says what is left out; CI leaves out nothing.
has_conda() {
  if command -v micromamba >/dev/null; then return; fi
  [[ -z ${CI-} ]] || fail "micromamba must be on PATH for $1"
  echo "Left out, as micromamba is not on PATH: $1" >&2
  return 1
}

# conda_install FOLDER [OPTION...] PACKAGE...: FOLDER is below $conda_cache.
conda_install() {
  command -v micromamba >/dev/null || fail "installing ${*: -1} needs micromamba on PATH"
  timeout 600 micromamba create --quiet --yes --prefix "$conda_cache/$1" \
    --override-channels --channel conda-forge "${@:2}" >&2 ||
    fail "cannot install ${*: -1} from conda-forge"
}

# ucx_prefix VERSION: prints where a release such as 1.22 is, having installed it if need be.
ucx_prefix() {
  [[ ${1-} =~ ^1\.[0-9]+$ ]] || fail "not a UCX release such as 1.22: ${1-}"
  # Its dependencies would bring an rdma-core that hides the system's, and perhaps CUDA.
  compgen -G "$conda_cache/ucx-$1/conda-meta/ucx-*.json" >/dev/null ||
    conda_install "ucx-$1" --no-deps "ucx=$1"
  echo "$conda_cache/ucx-$1"
}

# Lets build folders share what they compile alike: all that includes no header of UCX's.
share_compilations() {
  command -v ccache >/dev/null || fail "ccache is not installed"
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_NOHASHDIR=1
}

# configure_for_ucx VERSION FOLDER
configure_for_ucx() {
  local prefix
  prefix=$(ucx_prefix "$1")
  cmake -S "$root" -B "$2" -G Ninja --log-level=WARNING -DUCX_PREFIX="$prefix" \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
}

# build_suites FOLDER TARGETS CTEST_OPTION...: builds the product, the emulator, TARGETS, and the
# suites of the tests that the options pick.
build_suites() {
  local targets suites
  read -ra targets <<<"$2"
  suites=$(
    ctest --test-dir "$1" "${@:3}" --show-only=json-v1 |
      jq -r --arg top "$1/" '[.tests[].properties[]? | select(.name == "WORKING_DIRECTORY")
        | .value | ltrimstr($top) + "/all"] | unique[]'
  )
  # shellcheck disable=SC2086 # One word for each.
  cmake --build "$1" --parallel "$(nproc)" --target src/all emulator/all "${targets[@]}" $suites
}
