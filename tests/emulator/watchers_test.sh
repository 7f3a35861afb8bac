#!/bin/bash
# Each watcher fails the run of a test that passes. Usage: watchers_test.sh HNS_EMU VERBS_TEST
# shellcheck source=tests/emulator/common.sh
. "$(dirname "$0")/common.sh"
emu=("$1" --devices 2 --flavor proposal)
verbs_test=$2

# offends CASE OFFENCE PATTERN [OPTION...]
offends() {
  local run=("${@:4}" -- "$verbs_test" "--gtest_filter=Offend.$1")
  expect 0 'PASSED  \] 1 test' "${emu[@]}" --tolerate "$2" "${run[@]}"
  expect 123 "^hns-emu: offence '$2' at [0-9]+ ms: process [0-9]+ \(emulator_verbs_\) .*$3" \
    "${emu[@]}" "${run[@]}"
}

# The last run's messages have PATTERN so many times.
count() {
  [[ $(grep -c -- "$2" "$scratch/output") == "$1" ]] || fail "wanted $1 x '$2': $(<"$scratch/output")"
}

offends Doorbell doorbell 'rang 5 doorbells'
offends Memory memory 'had been given back the memory'
count 3 'then read'
count 5 'then wrote'
offends Retransmission memory 'then read'
offends Keys stale 'posted key 0x300 .* from epoch 0 of hns_0, in epoch 1'
count 2 'posted key'
offends QpNumber stale 'accepted by QP 8 of hns_0'
offends Close leak 'objects alive: 1 PD, 0 MR'
offends OldContext leak 'never closed a context from epoch 0'
offends Provider memory 'one CQ for both directions' --provider openeuler
count 1 ibv_start_poll
