#!/bin/bash
# hns-emu's options, exit status, log and tidiness. Usage: command_line_test.sh HNS_EMU VERBS_TEST
# shellcheck disable=SC2016 # The inner shells expand these.
# shellcheck source=tests/emulator/common.sh
. "$(dirname "$0")/common.sh"
emu=$1
verbs_test=$2
export TMPDIR=$scratch/runs
mkdir "$TMPDIR"

# refuses PATTERN OPTION...
refuses() {
  expect 125 "^hns-emu: .*$1" "$emu" "${@:2}" -- true
}

refuses "'hip07' is not supported; accepted: hip08, hip09" --chip hip07
refuses "'fire' is not supported; accepted: reset, .*, all" --fault reset,fire
refuses 'accepted: upstream, proposal, openeuler' --flavor vendor
refuses "'hns_2' is not supported; accepted: hns_0, hns_1" --devices 2 --fault reset --target hns_2
refuses '--target requires --fault' --target hns_0
refuses "'openeuler' needs a --flavor with a reset page" --provider openeuler
refuses 'accepted: doorbell, memory, stale, leak' --tolerate noise
refuses 'take no COMMAND' --strike reset
expect 125 'only inside a run' "$emu" --strike reset
expect 125 "'fire' is not supported" "$emu" -- "$emu" --strike fire
expect 125 "'hns_1' is not supported" "$emu" -- "$emu" --strike reset --target hns_1
refuses '--devices' --devices 0
refuses '--max-qp' --max-qp 0
refuses 'cannot write the counts' --counts "$scratch/missing/counts"
refuses '--down' --down 0
refuses '--window' --window 0
refuses '--every' --every soon
refuses '--count' --count -1
refuses '--colour' --colour
refuses 'cannot write the log' --log "$scratch/missing/log"
expect 125 "COMMAND after '--' is required" "$emu"
expect 0 '--flavor' "$emu" --help

expect 7 status "$emu" -- sh -c 'exit 7'
expect 137 status "$emu" -- sh -c 'kill -KILL $$'
expect 127 'cannot run no-such-program' "$emu" -- no-such-program
expect 126 'cannot run' "$emu" -- "$scratch"
for signal in INT TERM; do
  expect 9 status env --default-signal "$emu" -- \
    sh -c "trap 'exit 9' $signal; kill -$signal \$PPID; while sleep 0.02; do :; done"
done
expect 0 '^libm.so.6:/.*hns-emu' env LD_PRELOAD=libm.so.6 "$emu" -- printenv LD_PRELOAD

# One run inside another has devices of its own, and leaves the outer one's alone.
expect 0 '^3 1$' "$emu" -- sh -c \
  'echo $("$0" --devices 3 -- ibv_devices | grep -c hns_) $(ibv_devices | grep -c hns_)' "$emu"

# The counts are of all processes, and are written also if the command fails.
expect 3 status "$emu" --counts "$scratch/counts" -- sh -c \
  'for i in 1 2; do "$0" --gtest_filter=Counts.AChain*; done; exit 3' "$verbs_test"
expect 0 true jq -e '. == {send_requests: 8, receive_requests: 8, send_doorbells: 4,
  receive_doorbells: 4, completions: 12, payload_bytes: 64, wire_bytes: 1088,
  most_qps: 2, refused_qps: 0}' "$scratch/counts"

log=$scratch/log
faults=("$emu" --devices 2 --fault reset --every 20 --down 30 --log "$log")
expect 0 status "${faults[@]}" -- sleep 0.2
[[ ! -s $log ]] || fail "a fault came before any traffic"

# The log can be followed, and ends at --count.
expect 0 status "${faults[@]}" --count 3 -- sh -c \
  '"$0" --gtest_filter=Transfer.Read* >/dev/null
   until [ "$(wc -l <"$1")" = 3 ]; do sleep 0.02; done; sleep 0.2' "$verbs_test" "$log"
expect 0 true jq -se 'map(.fault) == [1, 2, 3] and all(.kind == "reset" and .down_ms >= 30)' "$log"

expect 0 PASSED "${faults[@]}" --target hns_0 -- "$verbs_test" '--gtest_filter=Loss.*'
expect 0 true jq -se 'all(.device == "hns_0" and .in_flight >= .acked_lost)
  and (map(.acked_lost) | add > 0) and (map(.landed_late) | add > 0)' "$log"

# A script can start faults, and "all" deals each kind that can be survived before any repeats.
expect 0 status "$emu" --log "$log" -- sh -ec \
  'for i in $(seq 10); do "$0" --strike all --down 100000 --hurry --await-calm; done' "$emu"
expect 0 true jq -se 'map(.kind) - ["gone", "stuck"] | unique | length == 10' "$log"

[[ -z $(ls -A "$TMPDIR") ]] || fail "left behind: $(ls -A "$TMPDIR")"
