# shellcheck shell=bash
# For jobs of a fixed size, of which a fast machine may finish one before enough resets have struck.
# shellcheck source=scripts/lib/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/jobs.sh"

# repeat_until_recovered PROCESSES COUNT EVERY_MS COMMAND...: runs "COMMAND... EVERY_MS", which must
# judge its own results and leave report.json, until the runs add up to COUNT recoveries in each of
# the processes, with work replayed. Each run has twice the rate of resets of the one before. A
# wrong result is never given another chance. The runs' reports are left in reports.json.
repeat_until_recovered() {
  local run every_ms=$3
  local enough="(map([.by_process[].recoveries] | min) | add) >= $2 and any(.replayed > 0)"
  : >reports.json
  for ((run = 0; run < 30; run++)); do
    "${@:4}" "$every_ms"
    expect_json report.json ".processes == $1 and .failed_endpoints == 0"
    jq -c . report.json >>reports.json
    [[ $(jq --slurp "$enough" reports.json) != true ]] || break
    ((every_ms < 20)) || every_ms=$((every_ms / 2))
  done
  expect_json reports.json "$enough" --slurp
  jq -c 'del(.by_process)' reports.json
}
