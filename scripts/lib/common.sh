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
