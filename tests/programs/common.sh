# shellcheck shell=bash
# Runs jobs of each MPI library under resets, and judges them. The same functions serve on the
# emulator and, with RIG set, inside the rig's guest.
# shellcheck source=tests/mpi/repeat.sh
source "$(dirname "${BASH_SOURCE[0]}")/../mpi/repeat.sh"
# shellcheck source=scripts/lib/ucx.sh
source "$root/scripts/lib/ucx.sh"

here=$root/tests/programs
programs=$build/tests/programs
flavor=upstream
# conda-forge's libraries bring a UCX of their own, which needs the module that was built for it.
conda_ucx=1.22

# There are more ranks than cores, and one that waits must leave its core to the one it waits for.
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_opal_common_ucx_progress_iterations=1

# use_library LIBRARY: sets $mpirun, the command, $remote, its options for starting ranks through
# the launch agent, and $installation, the Rebound to use.
use_library() {
  library=$1 installation=$build
  case $library in
    openmpi4) mpirun=mpirun.openmpi ;;
    mpich4) mpirun=mpiexec.mpich ;;
    openmpi5 | mpich5)
      mpirun=$conda_cache/$library/bin/mpiexec installation=$build/ucx-$conda_ucx
      ;;
    *) fail "unknown library: $library" ;;
  esac
  local agent=$here/launch-agent
  export LAUNCHED_HOSTS=$PWD/hosts
  # shellcheck disable=SC2034 # For the callers.
  case $library in
    # With plm_rsh_no_tree_spawn, daemons would detach, and mpirun wait for ever for one that fails.
    openmpi4) remote=(--mca plm_rsh_agent "$agent" --host) ;;
    openmpi5) remote=(--prtemca plm_ssh_agent "$agent" --host) ;;
    *) remote=(-launcher rsh -launcher-exec "$agent" -localhost 127.0.0.1 -hosts) ;;
  esac
  if [[ $library == openmpi5 ]]; then
    unset OMPI_MCA_oob_tcp_if_include
    export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none
  fi
}

# enter_own_network LIBRARY ARGUMENT...: starts this script again, cut off from all networks. Only
# Open MPI 4 can be told to listen on loopback alone; 5 even needs an interface besides.
enter_own_network() {
  [[ $1 != openmpi4 ]] || return 0
  [[ ${IN_OWN_NETWORK-} ]] || IN_OWN_NETWORK=1 exec unshare --net --map-root-user "$0" "$@"
  ip link set lo up
  ip link add unwired up type bridge
  ip address add 192.0.2.1/24 dev unwired
}

# under_resets EVERY_MS COMMAND...: runs COMMAND on Rebound. Leaves report.json and output.
under_resets() {
  local resets=(hns-emu --flavor "$flavor" --log run-faults.json --fault reset --every "$1" --down 30 --)
  # In the guest, ranks that spin would make each reset last for seconds.
  [[ -z ${RIG-} ]] || resets=("$root/tests/rig/with-resets" rxe0 "$1" 100 -- nice -n 19)
  rm -f ./*.done phases.json
  UCX_LOG_LEVEL=info bounded 600 "${resets[@]}" \
    "$installation/bin/rebound" run --nic-only --report report.json -- "${@:2}" >output 2>&1 ||
    fail "status $? from ${*:2}:"$'\n'"$(grep -avE ' (paused:|resumed after) |UCX +INFO' output | tail -n 40)"
  [[ ${RIG-} ]] || cat run-faults.json >>faults.json
  expect_own_lanes
}

# UCP used Rebound, and emulated no one-sided operation over messages. From 1.16 on it does not log
# the latter; a target that sleeps shows it.
expect_own_lanes() {
  grep -aqE '\(rebound/(hns_0|rxe0):1' output || fail "UCP chose no lane on Rebound:"$'\n'"$(tail output)"
  if grep -aE '(rma|amo)_am\(rebound|\((sysv|posix|cma|tcp)/' output; then fail "UCP chose those lanes"; fi
}

# The rig keeps no such log, but there too operations must have been replayed.
expect_work_in_flight() {
  [[ ${RIG-} ]] || expect_json faults.json 'any(.in_flight > 0)' --slurp
}

# expect_phases PROCESSES RECOVERIES PHASE...: the workload went through each, under so many resets.
expect_phases() {
  expect_json phases.json "(map(.phase) | join(\" \")) == \"${*:3}\"" --slurp
  expect_json phases.json "all(.operations > 0 and .replayed > 0 and .recoveries >= $2)" --slurp
  expect_json report.json ".processes == $1 and .bytes_sent >= $(jq -s 'map(.payload) | add' phases.json)"
  expect_recoveries report.json "$1" "$2"
  expect_work_in_flight
  cat phases.json
}

# expect_launched HOST...: the launch agent was asked for each.
expect_launched() {
  local host
  for host; do expect_text "$LAUNCHED_HOSTS" "$host"; done
}

# expect_fetches COUNT
expect_fetches() {
  expect_json phases.json "any(.phase == \"counter\" and .operations >= $1)" --slurp
}

# run_one_sided RECOVERIES FETCHES EVERY_MS [MPIRUN_OPTION...]: four workers, and the window's owner.
run_one_sided() {
  # MPICH implements atomics itself, with messages that the target has to answer.
  local owner=asleep
  [[ $library != mpich* ]] || owner=awake
  under_resets "$3" "$mpirun" "${@:4}" -n 5 "$programs/mpi_workload.$library" "$1" one-sided "$2" "$owner"
  expect_phases 5 "$1" put_get counter lock accumulate
  expect_fetches "$2"
}

# thermodynamics LOG: the table that LAMMPS prints during a run.
thermodynamics() {
  sed -n '/^ *Step /,/^Loop time/p' "$1" | sed '$d'
}

# lammps_under_resets STEPS EVERY_MS
lammps_under_resets() {
  under_resets "$2" "${lammps[@]}" -log reset.log
  thermodynamics reset.log | diff calm.txt - || fail "the resets changed LAMMPS's output"
  expect_json report.json ".bytes_sent >= $1 * 1000"
}

# run_lammps RECOVERIES STEPS EVERY_MS: the reference has neither resets nor Rebound.
run_lammps() {
  local lammps=("$mpirun" -n 2 lmp -screen none -in "$here/argon.lammps" -var steps "$2")
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader bounded 240 "${lammps[@]}" -log calm.log
  thermodynamics calm.log >calm.txt
  (($(wc -l <calm.txt) == $2 / 10 + 2)) || fail "LAMMPS did not print its table:"$'\n'"$(<calm.log)"
  repeat_until_recovered 2 "$1" "$3" lammps_under_resets "$2"
  expect_work_in_flight
  tail -n 1 calm.txt
}
