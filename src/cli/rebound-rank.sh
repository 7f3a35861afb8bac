# shellcheck shell=bash
# Sourced by the command that Open MPI runs for each rank, whose arguments are the rank's program.
[[ -x ${BASH_SOURCE[0]%.sh} ]] && exec "${BASH_SOURCE[0]%.sh}" "$@"
echo "rebound: cannot start on $(uname -n): cannot run ${BASH_SOURCE[0]%.sh}" >&2
exit 127
