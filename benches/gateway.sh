#!/usr/bin/env bash
# The two examples on the software device, beside the same gateway's plain HTTP. Both run on TCP
# here, so the figures show what the protocol costs, and not what a NIC gains.
set -euo pipefail
# In memory, so that no disk is timed.
export TMPDIR=/dev/shm
source tests/gateway/rig.sh
start_gateway --device soft
bench-gateway "$url/bucket/object"

# rate DEVICE SRC DST: in MB/s.
rate() { rcgate-copy --device "$@" | awk '{ print $(NF - 1) }'; }

# compare NAME SRC DST
compare() {
    local ours baseline
    for _ in 1 2 3; do
        ours=$(rate soft "$2" "$3")
        baseline=$(rate none "$2" "$3")
        printf 'row\t%s\tMB/s\t%s\t%s\tmore\t0\n' \
            "$1 256 MiB by rcgate-copy, against plain HTTP" "$ours" "$baseline"
    done
}

head -c 256M /dev/zero >"$work/file"
compare PUT "$work/file" "$url/bucket/large"
compare GET "$url/bucket/large" "$work/file"
stop_gateway
