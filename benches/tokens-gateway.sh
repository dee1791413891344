#!/usr/bin/env bash
# GETs through the example gateway on the simulated ConnectX, beside its own plain HTTP, and with
# ten times the usual number of clients.
set -euo pipefail
[ "${CONNECTX_FABRIC:-}" ] || exec scripts/connectx bash "$0"
# In memory, so that no disk is timed.
export TMPDIR=/dev/shm
source tests/gateway/rig.sh
# shellcheck disable=SC2119
start_gateway
for _ in 1 2 3 4 5; do bench-gateway-tokens "$url/bucket/object"; done
bench-gateway-crowd "$url/bucket/object"
stop_gateway
