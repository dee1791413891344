#!/usr/bin/env bash
# Links through the C API, between two processes: on soft beside a raw TCP stream and UCX over TCP,
# and on Soft-RoCE and the simulated ConnectX beside perftest.
set -euo pipefail
# shellcheck source=benches/link/compare.bash
. benches/link/compare.bash
# shellcheck source=benches/link/ucx.bash
. benches/link/ucx.bash

if [ "${1:-}" = guest ]; then
    for verb in write read; do
        compare "Soft-RoCE: 1 MiB ${verb}s" $MIB "ours $verb $MIB 1 60 4" \
            "ib_${verb}_bw: perftest ib_${verb}_bw $MIB 60" 0.9
    done
    compare "Soft-RoCE: 4 KiB writes in batches" k/s "ours write $((4 * KIB)) 256 40 2" \
        "ib_write_bw: perftest ib_write_bw $((4 * KIB)) 10240" 0.9 \
        "its lists of 64: perftest ib_write_bw $((4 * KIB)) 10240 -l 64" 0
    exit
fi

if [ "${1:-}" = connectx ]; then
    GID_INDEX=3 latency="ib_send_lat: perftest ib_send_lat 8 20000"
    # At most 1.2 times as long.
    compare "ConnectX: 8 bytes by rc_link_tell" us "ours tell 8 1 20000" "$latency" 0.834
    compare "ConnectX: 8 bytes by rc_link_send" us "ours ping 8 1 20000" "$latency" 0.834
    among_links ConnectX tell 8 1 30000
    exit
fi

scripts/connectx bash benches/link.sh connectx
scripts/softroce bash benches/link.sh guest
for op in write read; do
    beside_tcp $op $((4 * KIB)) 256
    beside_tcp $op 1000003 16
done
beside_tcp message 1000003 1
among_links soft tell 8 1 30000

# These rows are last, so that a machine with no UCX still has the others.
find_ucx
tcp="raw TCP: on_soft tcp-stream $MIB 1 1"
compare "soft: 1 MiB writes" $MIB "ours write $MIB 1 1000 8" "$tcp" 0.8 \
    "ucp_put_bw: ucx ucp_put_bw $MIB 500" 0
compare "soft: 1 MiB reads" $MIB "ours read $MIB 1 1000 8" "$tcp" 0.8 \
    "ucp_get: ucx ucp_get $MIB 200" 0
latency="ucp_am_lat: ucx ucp_am_lat 8 30000"
compare "soft: 8 bytes by rc_link_tell" us "ours tell 8 1 30000" "$latency" 1
compare "soft: 8 bytes by rc_link_send" us "ours ping 8 1 30000" "$latency" 1
compare "soft: 8-byte messages" k/s "ours send 8 1 300000 128" \
    "ucp_am_bw: ucx ucp_am_bw 8 100000" 1
for kib in 4 64 1024; do
    size=$((kib * KIB)) count=$((200000 / kib + 500))
    compare "soft: $kib KiB messages" $size "ours send $size 1 $count 128" \
        "ucp_am_bw: ucx ucp_am_bw $size $count" 1
done
