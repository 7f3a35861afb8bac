# shellcheck shell=bash
# Shared by the scripts in this folder. Each runs the case that its argument names, in a scratch
# folder, with two devices. A process NAME leaves NAME.out, NAME.spy and the report NAME.json.
# shellcheck source=scripts/lib/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/jobs.sh"

# run_case CASE [HNS_EMU_OPTION...]
run_case() {
  [[ $(type -t "test_${1-}") == function ]] || fail "usage: ${0##*/} CASE"
  if [[ ${HNS_EMU_DIR-} ]]; then
    unset UCX_PREFIX # UCX would list it as unused.
    trap '((${#running[@]} == 0)) || kill "${running[@]}" 2>/dev/null' EXIT
    "test_$1"
  else
    local script
    script=$(realpath "$0")
    enter_scratch_folder
    # UCX reads a ucx.conf in the home folder too.
    HOME=$PWD bounded 200 hns-emu --devices 2 --log faults.jsonl "${@:2}" -- "$script" "$1"
  fi
}

declare -A running=()

# start NAME PEER [VARIABLE=VALUE...]: an empty PEER makes a process that only waits.
start() {
  rm -f "$1".{spy,address}
  env SPY_LOG="$1.spy" "${@:3}" timeout 150 rebound run --nic-only --report "$1.json" -- \
    settings_exchange "$1" ${2:+"$2"} >"$1.out" 2>&1 &
  running[$1]=$!
}

# Stops all that were started, and expects them to end well.
finish() {
  local name
  touch stop
  for name in "${!running[@]}"; do
    wait "${running[$name]}" || fail "$name failed:"$'\n'"$(<"$name.out")"
  done
  running=()
  rm stop ./*.address
}

# await COMMAND...: until it succeeds, while all that were started keep running.
await() {
  local name
  until "$@"; do
    for name in "${!running[@]}"; do
      kill -0 "${running[$name]}" || fail "$name ended early:"$'\n'"$(<"$name.out")"
    done
    sleep 0.02
  done
}

# start_pair [VARIABLE=VALUE...]: a on hns_0 and b on hns_1.
start_pair() {
  start a b UCX_NET_DEVICES=hns_0:1 "$@"
  start b a UCX_NET_DEVICES=hns_1:1 "$@"
}

# exchange [VARIABLE=VALUE...]: a short conversation, about which UCX has nothing to say.
exchange() {
  start_pair "$@"
  finish
  [[ ! -s a.out ]] || fail "unexpected output:"$'\n'"$(<a.out)"
  expect_json a.json '.bytes_sent > 0'
}

# expect_qps NAME OBJECT: every QP of the process had these attributes, and there was one.
expect_qps() {
  expect_json "$1.spy" ". as \$log | $2 | to_entries |
    all(. as \$wanted | [\$log[][\$wanted.key] | values] | unique == [\$wanted.value])" --slurp
}

# expect_listeners NAME ARRAY: the process opened exactly these, by address.
expect_listeners() {
  expect_json "$1.spy" "[.[].listens | values] | sort == $2" --slurp
}

# expect_refusal TEXT [VARIABLE=VALUE...]: a process cannot start, and says so.
expect_refusal() {
  expect_failure bounded 60 env UCX_REBOUND_DEVICE_WAIT=0 "${@:2}" \
    rebound run --nic-only -- settings_exchange refused >refused.out 2>&1
  expect_text refused.out "$1"
  expect_text refused.out 'exchange: ucp_' # Not a crash.
}
