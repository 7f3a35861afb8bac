# shellcheck shell=bash
# Runs the stream program under resets, and judges the result.
# shellcheck source=scripts/lib/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/jobs.sh"

stream=$build/tests/stream/stream

# stream_until_recoveries COUNT SEED STALL_SECONDS [WRAPPER...]: ends the stream once one of its
# processes has resumed so often. Leaves output.txt and report.json.
stream_until_recoveries() {
  "${@:4}" "$stream" "$2" stop "$3" 2>&1 | tee output.txt | {
    local line count=0 first=
    while read -r line; do
      [[ $line =~ \[[^]]*:([0-9]+)\ *:.*' resumed after ' ]] || continue
      [[ ${BASH_REMATCH[1]} == "${first:=${BASH_REMATCH[1]}}" ]] || continue
      ((++count < $1)) || : >stop
    done
  }
}

# Each side received what the other sent, and it all went through Rebound.
expect_whole_stream() {
  grep '^{' output.txt >sides.json || fail "the stream did not finish:"$'\n'"$(tail output.txt)"
  expect_json sides.json \
    'length == 2 and .[0].sent == .[1].received and .[1].sent == .[0].received' --slurp
  expect_json sides.json 'all(.bytes >= 8388608)' --slurp
  expect_json report.json ".bytes_sent >= $(jq -s 'map(.bytes) | add' sides.json) and .replayed > 0"
}

show_output_on_failure() {
  "$@" || fail "$(grep -vE ' (paused:|resumed after) ' output.txt | tail -n 20)"
}
