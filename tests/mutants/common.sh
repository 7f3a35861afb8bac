# shellcheck shell=bash
# shellcheck source=tests/stream/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../stream/common.sh"

# Runs a command on the module that the script was given. The emulator sets LD_PRELOAD first.
# shellcheck disable=SC2016,SC2034
on_module=(bash -c 'LD_PRELOAD+=:$0 UCX_TLS=rebound UCX_MODULES=^ib,rdmacm exec "$@"' "$(realpath "$1")")
