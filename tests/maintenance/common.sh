# shellcheck shell=bash
# shellcheck source=tests/faults/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../faults/common.sh"

# enter_own_host ARGUMENT...: starts this script again where `rebound pause` finds only the processes
# that the script starts. That takes its own /proc too, or root would find other network namespaces.
enter_own_host() {
  local as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  [[ ${IN_OWN_HOST-} ]] ||
    IN_OWN_HOST=1 exec unshare "${as_root[@]}" --net --pid --kill-child --mount-proc "$0" "$@"
  ip link set lo up
}
