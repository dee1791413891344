#!/usr/bin/env bash
# Token transfers through the C API, between two processes: DC on the simulated ConnectX beside a
# bare loop and perftest, and v3 on Soft-RoCE beside dialling for each request.
set -euo pipefail
# shellcheck source=benches/link/compare.bash
. benches/link/compare.bash

if [ "${1:-}" = connectx ]; then
    CONNECTX_LOG=$CONNECTX_FABRIC/commands bench-tokens dc small
    for verb in write read; do
        peer="ib_${verb}_bw: perftest ib_${verb}_bw $MIB 4000 -x 3 -c DC"
        compare "DC: 1 MiB ${verb}s, blocking" $MIB "bench-tokens dc $verb" "$peer" 0.9
        compare "DC: 1 MiB ${verb}s, 8 started" $MIB "bench-tokens dc $verb 8" "$peer" 0.9
    done
    bench-tokens dc stream
    exit
fi

scripts/connectx bash benches/tokens.sh connectx
scripts/softroce sh -ec 'bench-tokens v3 small; bench-tokens v3 stream'
