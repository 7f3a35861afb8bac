# Splits each of callgrind's dumps by who ran the instructions, and prints a JSON line for it.
# What a library of the system runs counts for its caller.
function owner(object) {
  if (object ~ /libuc[tsm]/) return "transport"
  if (object ~ /hns-emu/) return "emulator"
  if (object ~ /libhns|libibverbs/) return "provider"
  return object ~ /fast_path$/ ? "program" : ""
}

function report() {
  if (step != "") {
    printf "{\"step\":\"%s\",\"transport\":%.1f,\"provider\":%.1f,\"emulator\":%.1f}\n", step,
      sum["transport"] / operations, sum["provider"] / operations, sum["emulator"] / operations
  }
  step = ""
  split("", sum)
}

FNR == 1 { report() }
/^desc: Trigger: Client Request/ { step = $5; operations = $6 }
/^ob=/ { caller = owner($0) }
/^cob=/ { callee = owner($0); foreign = 1 }
/^calls=/ { call = 1 }
/^[0-9]/ {
  if (!call || (foreign && callee == "")) sum[caller] += $2
  call = foreign = 0
}
END { report() }
