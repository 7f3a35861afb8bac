# shellcheck shell=bash
# Runs lists of ucx_perftest cases. A list has the form of its batch files: on each line a name,
# and then options.
# shellcheck source=scripts/lib/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/jobs.sh"

system_path=$PATH
[[ -z ${UCX_PREFIX-} ]] || PATH=$UCX_PREFIX/bin:$PATH
export -n UCX_PREFIX # UCX warns of variables that it does not know.
pair=$root/tests/ucp/perftest-pair

message_tests='(^|_)(am|tag|stream)_'
atomic_tests='-t ucp_(f?add|c?swap)'
uct_layouts=('-D short -s 8' '-D shortiov -s 8,8' '-D bcopy -s 2000' '-D zcopy -s 4000'
  '-D zcopy -s 200000' '-D zcopy -s 1000,1000')
ucp_layouts=('-s 4' '-s 8' '-s 4000' '-s 200000' '-D iov,iov -s 16,4000,60000')
ucp_modes=('-e -s 8' '-e -s 200000' '-M multi -s 8' '-T 2 -s 8')

# list_candidates: every test that ucx_perftest names, in every layout and mode.
list_candidates() {
  local test api options variants
  { ucx_perftest -h || true; } | awk '$2 == "-" && $3 ~ /^UC[PT]$/ { print $1, $3 }' |
    while read -r test api; do
      variants=("${ucp_layouts[@]}" "${ucp_modes[@]}")
      [[ $api == UCP ]] || variants=("${uct_layouts[@]}")
      for options in "${variants[@]}"; do
        # These two layouts are for messages. Other tests do not refuse them, but spin for ever.
        [[ $options != *shortiov* && $options != *iov,iov* || $test =~ $message_tests ]] || continue
        echo "$api.$test${options//[ ,]/_} -t $test $options"
      done
    done
}

# finished LIST: the cases of the list for which the last run printed a result.
finished() {
  awk 'FILENAME == ARGV[1] { if (split($0, row, ",") > 3) seen[row[1]]; next } $1 in seen' results "$1"
}

# stock_cases: the candidates that stock rc_verbs runs on the emulator. This asks the system's UCX,
# as another's rc_verbs may need a newer libibverbs than the system's.
stock_cases() {
  local PATH=$system_path
  list_candidates >candidates
  expect_status 0 bounded "${LIMIT:-240}" \
    env "${stock_settings[@]}" hns-emu -- "$pair" candidates rc_verbs hns_0:1 1 >&2
  finished candidates >stock
  # The filter must not pass for want of cases.
  (($(wc -l <stock) * 2 > $(wc -l <candidates))) || fail "stock ran too few cases:"$'\n'"$(<stock)"
  # Newer UCP has no atomics on endpoints that handle errors, whatever the transport.
  [[ ${UCX_PREFIX-/usr} == /usr ]] || sed -i -E "/$atomic_tests -e/d" stock
  cat stock
}

# expect_finished LIST DEVICE: Rebound ran every case, and UCP emulated nothing.
expect_finished() {
  finished "$1" | diff "$1" - || fail "those cases did not finish:"$'\n'"$(grep -h ERROR ./*.log)"
  if grep -E 'ERROR|(rma|amo)_am\(|software emulation' ./*.log; then
    fail "UCX logged an error, or emulated"
  fi
  # UCP logs no lanes for an endpoint that has only atomics, unless it emulates them.
  if grep -E '^UCP' "$1" | grep -vE -- "$atomic_tests" >/dev/null; then
    expect_text client.log "(rebound/$2)"
  fi
  expect_json report.json '.processes == 2 and .failed_endpoints == 0'
}

# sleeping_cases LIST: its UCP message tests again, waiting for events. In the one-sided tests the
# target would sleep until its memory changes, which is no event on any RDMA transport.
sleeping_cases() {
  awk -v tests="$message_tests" '$1 ~ /^UCP[^-]*-s_(8|200000)$/ && $3 ~ tests {
    $1 = $1 "_sleep"
    print $0, "-E sleep"
  }' "$1"
}
