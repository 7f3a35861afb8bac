# shellcheck shell=bash
# Sourced by every script. Sets $root (the checkout) and $build (BUILD_DIR, or build/ in it).
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$(realpath -m "${BUILD_DIR:-$root/build}")
export BUILD_DIR=$build

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# run_ctest FOLDER [CTEST_OPTION...]: a test that needs more than one core says so in PROCESSORS.
run_ctest() {
  ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$(nproc)" "${@:2}"
}
