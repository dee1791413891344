#!/usr/bin/env bash
# 4 KiB sessions on the simulated ConnectX, where each firmware command sleeps for 100 us: eight
# threads beside one, and the path that other drivers take beside mlx5's.
set -euo pipefail

# Prints the GETs and the PUTs in a second, on this many threads, with cautious_verbs on or off.
rates() {
    CONNECTX_COMMAND_US=100 RCGATE_CAUTIOUS_VERBS=$2 scripts/connectx rcgate bench --json \
        --device mlx5_1 --server-device mlx5_0 --ops get,put --sizes 4k --seconds 1 --threads "$1" |
        jq --raw-output '[.rows[].objects_per_second] | @tsv'
}

row() { printf 'row\t%s\t1/s\t%s\t%s\tmore\t%s\n' "$@"; }

for _ in 1 2 3; do
    read -r get_1 put_1 < <(rates 1 off)
    read -r get_8 put_8 < <(rates 8 off)
    read -r cautious_get_1 cautious_put_1 < <(rates 1 on)
    read -r cautious_get_8 cautious_put_8 < <(rates 8 on)
    row "GETs on eight threads, beside one" "$get_8" "$get_1" 6
    row "PUTs on eight threads, beside one" "$put_8" "$put_1" 0
    row "GETs with cautious_verbs, beside without" "$cautious_get_1" "$get_1" 0
    row "PUTs with cautious_verbs, beside without" "$cautious_put_1" "$put_1" 0
    row "GETs with cautious_verbs on eight threads, beside without" "$cautious_get_8" "$get_8" 0
    row "PUTs with cautious_verbs on eight threads, beside without" "$cautious_put_8" "$put_8" 0
done
