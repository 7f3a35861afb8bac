# shellcheck shell=bash
# shellcheck source=scripts/lib/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/jobs.sh"

# The allocator's caches count as memory in use, and fill so slowly that they look like a leak.
export GLIBC_TUNABLES=glibc.malloc.tcache_count=0

# It takes ROW[=COUNT] DEVICE...
# shellcheck disable=SC2034
run_row=(rebound run --nic-only --report report.json -- "$build/tests/faults/fault-row")
