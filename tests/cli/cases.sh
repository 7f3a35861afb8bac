# shellcheck shell=bash
# Shared by the scripts in this folder, each of which runs the case that its argument names.
# shellcheck source=scripts/lib/hpcc.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/hpcc.sh"

run_case() {
  [[ $# == 1 && $(type -t "test_$1") == function ]] || fail "usage: ${0##*/} CASE"
  enter_scratch_folder
  # Each mpirun removes Open MPI's top session folder if it is empty, under any that is starting.
  mkdir tmp
  export TMPDIR=$PWD/tmp
  write_hpcc_input hpccinf-small.txt 2
  "test_$1"
}

# captured COMMAND...: runs it, bounded, with all that it prints in the file "output".
captured() {
  bounded 120 "$@" 2>&1 | tee output
}

# expect_lines LINE...: "output" has each as a whole line.
expect_lines() {
  local line
  for line; do grep -qxF -- "$line" output || fail "no line '$line' in the output"; done
}

# copy_launcher FOLDER: installs the launcher there, without the module.
copy_launcher() {
  local target
  mkdir "$1"
  target=$(realpath "$1")
  env -C "$build" cp -r --parents bin/rebound libexec lib/librebound_preload.so "$target"
}
