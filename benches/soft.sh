#!/usr/bin/env bash
# The software device's own speed, beside a raw TCP stream and UCX over TCP, all on loopback.
set -euo pipefail
export UCX_TLS=tcp UCX_NET_DEVICES=lo

# The median, over five runs of a test of ucx_perftest, of one column of its results.
ucx() {
    local test=$1 column=$2 port=$((20000 + $$ % 10000))
    for _ in 1 2 3 4 5; do
        timeout 60 ucx_perftest -p "$port" >/dev/null &
        sleep 0.3
        timeout 60 ucx_perftest 127.0.0.1 -p "$port" -t "$test" -s 8 -n 50000 -f -v | tail -n 1
        wait
    done | cut -d , -f "$column" | sort -g | sed -n 3p
}

cargo bench --quiet --bench soft --no-run
cargo bench --quiet --bench soft -- "$(ucx ucp_am_lat 2)" "$(ucx ucp_am_bw 8)"
