#!/bin/bash
# Runs a benchmark's server, and its client on 127.0.0.1. Fails if either does.
set -eu

is_listening() {
  grep -qs ":$(printf %04X "$port") [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6
}

port=$((20000 + $$ % 10000))
while is_listening; do port=$((port + 1)); done

"$@" -p "$port" &
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
until is_listening; do
  kill -0 "$server"
  sleep 0.02
done
"$@" -p "$port" 127.0.0.1
wait "$server"
