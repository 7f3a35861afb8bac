#!/bin/bash
# Unmodified RDMA programs run on the emulator. Usage: tools_test.sh HNS_EMU verbs|ucx
here=$(dirname "$0")
# shellcheck source=tests/emulator/common.sh
. "$here/common.sh"
emu=$1

# runs PATTERN PROGRAM...
runs() {
  expect 0 "$1" "$emu" -- "$here/pair.sh" "${@:2}"
}

verbs() {
  local entry
  for entry in '0\]:\s+fe80:.*:0002, RoCE v1' '3\]:\s+::ffff:127\.0\.0\.2, RoCE v2' \
    '5\]:\s+2001:db8::2, RoCE v2'; do
    expect 0 "GID\\[ *$entry" "$emu" --devices 2 -- ibv_devinfo -v -d hns_1
  done
  for mode in -c -e -N; do runs '^50 iters' ibv_rc_pingpong -g 0 -n 50 "$mode"; done
  runs '^50 iters' ibv_srq_pingpong -g 0 -n 50
  runs '^50 iters' ibv_ud_pingpong -g 0 -n 50
  for program in ib_send_lat ib_atomic_lat; do runs '^ [28] +50 ' "$program" -F -n 50; done
  for program in ib_write_bw ib_read_bw ib_atomic_bw; do
    runs '^ (65536|8) +500 ' "$program" -F -n 500
  done
}

ucx() {
  export UCX_TLS=rc_verbs,ud_verbs UCX_RC_VERBS_TX_MIN_INLINE=32 UCX_HANDLE_ERRORS=none
  ulimit -c 0
  local done='^ +100 +[0-9]' few=(-f -w 10 -n 100) uct=(-x rc_verbs -d hns_0:1)
  runs "$done" ucx_perftest "${few[@]}" "${uct[@]}" -t am_lat
  runs "$done" ucx_perftest "${few[@]}" "${uct[@]}" -t put_bw -D zcopy -s 65536
  runs "$done" ucx_perftest "${few[@]}" -t tag_lat
  UCX_IB_GID_INDEX=2 runs "$done" ucx_perftest "${few[@]}" -t tag_lat
  UCX_IB_GID_INDEX=5 runs "$done" ucx_perftest "${few[@]}" -t tag_lat
  runs "$done" ucx_perftest "${few[@]}" -t tag_bw -s 1000000

  # Stock UCX sees the device die and never opens it again: it aborts, or hangs until it is ended.
  timeout -k 5 120 "$emu" --fault reset --every 100 --down 20 --count 1 -- "$here/pair.sh" \
    ucx_perftest -f "${uct[@]}" -t am_bw -n 1000000000 >"$scratch/stock" 2>&1 &
  local job=$!
  until grep -Eq 'catastrophic error|Fatal' "$scratch/stock"; do
    kill -0 "$job" || fail "stock UCX did not report the reset: $(cat "$scratch/stock")"
    sleep 0.05
  done
  kill "$job" 2>/dev/null || true
  if wait "$job"; then fail "stock UCX survived a reset"; fi
}

case $2 in
  verbs) verbs ;;
  ucx) ucx ;;
  *) fail "unknown group $2" ;;
esac
