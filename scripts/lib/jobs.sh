# shellcheck shell=bash
# For scripts that run jobs and check their results. Puts the built programs on PATH.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

PATH=$build/bin:$PATH

# Open MPI runs as root and with more ranks than cores, and keeps its own sockets on loopback.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
# A threaded BLAS would start a thread for each core in each rank.
export OMP_NUM_THREADS=1

# For env, to run a job on stock rc_verbs. libhns 44 overruns longer inline data, and the GID check
# hangs wire-up on soft RoCE.
# shellcheck disable=SC2034
stock_settings=(
  UCX_TLS="rc_verbs,ud_verbs,self" UCX_RC_VERBS_TX_MIN_INLINE=32 UCX_UD_VERBS_ETH_DGID_CHECK=n
  OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx OMPI_MCA_btl=self
  OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any
)

# Moves to a new, empty folder. It is removed at exit, unless the script failed.
enter_scratch_folder() {
  scratch=$(mktemp -d)
  trap 'leave_scratch_folder $?' EXIT
  cd "$scratch" || exit
}

leave_scratch_folder() {
  if (($1 == 0)); then rm -rf "$scratch"; else echo "Files are kept in $scratch" >&2; fi
}

# bounded SECONDS COMMAND...: ends the command and its process group if it takes longer.
bounded() {
  timeout --kill-after=10 "$@" </dev/null
}

# expect_status STATUS COMMAND...
expect_status() {
  local status=0
  "${@:2}" || status=$?
  ((status == $1)) || fail "status $status, not $1, from: ${*:2}"
}

# expect_failure COMMAND...: the command fails by itself, not by running out of time.
expect_failure() {
  local status=0
  "$@" || status=$?
  ((status != 0 && status != 124 && status != 137)) || fail "status $status from: $*"
}

# expect_text FILE TEXT: the file contains the fixed text.
expect_text() {
  grep -qF -- "$2" "$1" || fail "no '$2' in $1:"$'\n'"$(<"$1")"
}

# expect_json FILE CONDITION [JQ_OPTION...]: the jq condition holds. Add --slurp for JSON lines.
expect_json() {
  [[ $(jq "${@:3}" "$2" "$1") == true ]] || fail "'$2' is false of $1:"$'\n'"$(<"$1")"
}

# expect_recoveries REPORT PROCESSES COUNT: so many processes each recovered that often or more,
# and none lost an endpoint.
expect_recoveries() {
  expect_json "$1" "[.by_process[] | select(.recoveries >= $3)] | length >= $2"
  expect_json "$1" '.failed_endpoints == 0'
}
