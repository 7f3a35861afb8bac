# shellcheck shell=bash
# Sourced by the test scripts: a scratch folder, and assertions on commands.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# expect STATUS PATTERN COMMAND...: STATUS is a regular expression, and some output matches PATTERN.
expect() {
  local wanted=$1 pattern=$2 status=0
  shift 2
  timeout -k 5 120 "$@" >"$scratch/output" 2>&1 || status=$?
  echo "status $status" >>"$scratch/output"
  if ! [[ $status =~ ^($wanted)$ ]] || ! grep -Eq -- "$pattern" "$scratch/output"; then
    cat "$scratch/output" >&2
    fail "$*: wanted status $wanted and /$pattern/"
  fi
}
