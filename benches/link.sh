#!/usr/bin/env bash
# Links through the C API, between two processes: on soft beside a raw TCP stream and UCX over TCP,
# and on Soft-RoCE beside perftest.
set -euo pipefail
# shellcheck source=benches/link/compare.bash
. benches/link/compare.bash

if [ "${1:-}" = guest ]; then
    for verb in write read; do
        compare "Soft-RoCE: 1 MiB ${verb}s" $MIB "ours $verb $MIB 1 60 4" \
            "ib_${verb}_bw: perftest ib_${verb}_bw $MIB 60" 0.9
    done
    compare "Soft-RoCE: 4 KiB writes in batches" k/s "ours write $((4 * KIB)) 256 40 2" \
        "ib_write_bw: perftest ib_write_bw $((4 * KIB)) 10240" 0.9 \
        "its lists of 64: perftest ib_write_bw $((4 * KIB)) 10240 -l 64" 0
    latency="ib_send_lat: perftest ib_send_lat 8 5000"
    compare "Soft-RoCE: 8 bytes by rc_link_tell" us "ours tell 8 1 5000" "$latency" 0.77
    compare "Soft-RoCE: 8 bytes by rc_link_send" us "ours ping 8 1 5000" "$latency" 0.77
    exit
fi

tcp_stream() {
    timeout 60 rcgate bench --device soft --seconds 0.25 --json --ops tcp-stream --sizes 1M |
        jq '1e6 / .rows[0].objects_per_second'
}

tcp="raw TCP: tcp_stream"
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
scripts/softroce bash benches/link.sh guest
