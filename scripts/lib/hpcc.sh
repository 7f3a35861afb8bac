# shellcheck shell=bash
# Prepares and judges a run of HPC Challenge, which reads hpccinf.txt and appends to hpccoutf.txt in
# the current folder.
# shellcheck source=scripts/lib/jobs.sh
source "$(dirname "${BASH_SOURCE[0]}")/jobs.sh"

# write_hpcc_input EXAMPLE RANKS: copies the example, with a grid that leaves no rank idle.
write_hpcc_input() {
  sed "11s/^1/$(($2 / 2))/" "$root/examples/$1" >hpccinf.txt
}

# hpcc_input LINE: the value on that line of the input.
hpcc_input() {
  awk -v line="$1" 'NR == line { print $1 }' hpccinf.txt
}

# hpcc_faults RANKS: prints what is wrong with the results, and nothing if they are right.
# Success=1 alone proves little: hpcc also prints it after replacing an input that it rejects, and
# it allows errors in 1% of RandomAccess's table.
hpcc_faults() {
  local line
  if ! grep -qsx 'End of HPC Challenge tests.' hpccoutf.txt; then
    echo "the job did not finish"
    return
  fi
  for line in Success=1 "CommWorldProcs=$1" "HPL_N=$(hpcc_input 6)" "HPL_NB=$(hpcc_input 8)" \
    "HPL_nprow=$(hpcc_input 11)" "HPL_npcol=$(hpcc_input 12)" PTRANS_residual=0 \
    MPIRandomAccess_Errors=0 MPIRandomAccess_LCG_Errors=0; do
    grep -qxF "$line" hpccoutf.txt || echo "no line $line"
  done
  awk -F= '
    /FAILED|\(failed\)|ERROR|Error in line|with error [^0]/ { print }
    /^ *[1-9][0-9]* tests (completed and failed|skipped)/ { print }
    /^\|\|Ax-b\|\|.* PASSED$/ { solved = 1 }
    $1 == "MPIFFT_maxErr" && $2 ~ /^[0-9]/ && $2 + 0 < 1e-12 { transformed = 1 }
    END {
      if (!solved) print "the HPL residual did not pass"
      if (!transformed) print "the FFT error is not below 1e-12"
    }' hpccoutf.txt
}

# expect_hpcc_results RANKS
expect_hpcc_results() {
  local faults
  faults=$(hpcc_faults "$1")
  [[ -z $faults ]] || fail "wrong results from hpcc:"$'\n'"$faults"
}

# expect_hpcc_traffic REPORT: Rebound carried at least as many bytes as the matrix holds.
expect_hpcc_traffic() {
  expect_json "$1" ".bytes_sent >= 8 * pow($(hpcc_input 6); 2)"
}
