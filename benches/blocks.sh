#!/usr/bin/env bash
# Blocks through the C API, between two processes: on Soft-RoCE beside perftest and a session for
# each object, on soft beside TCP streams, and for a key's cost as batches and links grow.
set -euo pipefail
# shellcheck source=benches/link/compare.bash
. benches/link/compare.bash

# The gateway's own time for one session with the per-session baseline: no HTTP, and no client.
session() { awk -F '\t' -v row="4 KiB ${1^^}: total" '$2 == row { print $5 }' <<<"$sessions"; }

if [ "${1:-}" = guest ]; then
    sessions=$(bench-sessions-speed)
    for pair in get:write put:read; do
        verb=${pair%:*} program=ib_${pair#*:}_bw
        compare "Soft-RoCE: $verb 256 x 4 KiB" k/s "ours $verb $((4 * KIB)) 256 40" \
            "$program: perftest $program $((4 * KIB)) 10240" 0.8 "sessions: session $verb" 10
        compare "Soft-RoCE: $verb 16 x 1 MiB" $MIB "ours $verb $MIB 16 4" \
            "$program: perftest $program $MIB 64" 0.9
    done
    exit
fi

if [ "${1:-}" = connectx ]; then
    among_links ConnectX get 4099 7 10000
    exit
fi

for op in block-get block-put; do
    beside_tcp $op $((4 * KIB)) 256
    beside_tcp $op 1000003 16
done
among_links soft get 4099 7 10000

# The blocks are small, so that both batches fit in the CPU's caches. Flat allows a quarter more.
for verb in has get put; do
    compare "soft: $verb, for each of 10,000 keys" us "ours $verb 256 10000 20" \
        "100: ours $verb 256 100 2000" 0.8
done
scripts/connectx bash benches/blocks.sh connectx
scripts/softroce bash benches/blocks.sh guest
