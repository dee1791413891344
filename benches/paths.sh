#!/usr/bin/env bash
# One link over two pairs of Soft-RoCE devices beside one pair, with each pair held to 32 Mbit/s.
set -euo pipefail
[ "${1:-}" = guest ] || exec scripts/softroce bash benches/paths.sh guest
# shellcheck source=benches/link/compare.bash
. benches/link/compare.bash

on_two_pairs() { TEST_SERVER_DEVICE=rxe0,rxe2 TEST_CLIENT_DEVICE=rxe1,rxe3 ours "$@"; }

tests/guest/two-pairs.sh add 32mbit
# Otherwise packets that wait for their turn at this rate are taken for lost, and sent again.
export RCGATE_ACK_TIMEOUT=18
size=$((16 * MIB))
TURNS=${TURNS:-3} compare "Soft-RoCE: a 16 MiB write on two pairs of ports" $size \
    "on_two_pairs write $size 1 1" "one pair: ours write $size 1 1" 1.7
