# shellcheck shell=bash
# For guest commands that strike a job running in the background. Starting a process takes long in
# the guest, so waiting starts none.
# shellcheck source=scripts/lib/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/jobs.sh"

exec {silent}<> <(:)
nap() {
  read -rt "$1" -u "$silent" || true
}

# start_job COMMAND...: sets $job. Its output goes to output.txt.
start_job() {
  "$@" &>output.txt </dev/null &
  job=$!
}

fail_with_output() {
  fail "$1:"$'\n'"$(tail -n 30 output.txt)"
}

# await WHAT COMMAND...: until the command succeeds. The job must not end meanwhile.
await() {
  local deadline=$((SECONDS + 120))
  until "${@:2}"; do
    kill -0 "$job" 2>/dev/null || fail_with_output "the job ended before $1"
    ((SECONDS < deadline)) || fail_with_output "it hangs, waiting for $1"
    nap 0.01
  done
}

# count_packets DEVICE: sets $packets to the number that have reached its QPs.
count_packets() {
  read -r packets <"/sys/class/infiniband/$1/ports/1/hw_counters/rcvd_pkts"
}

has_received() {
  count_packets "$1"
  ((packets >= $2))
}

# await_traffic DEVICE [PACKETS]: by default, more than the acks of an idle link come to.
await_traffic() {
  count_packets "$1"
  await "traffic on $1" has_received "$1" $((packets + ${2-100}))
}
