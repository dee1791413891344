#!/usr/bin/env bash
# A device that is not RoCE or InfiniBand is passed over by default, and refused by name.
#
#   scripts/build && scripts/connectx tests/connectx/transports.sh
set -euo pipefail
cd "$(dirname "$0")/../.."

node_type=${CONNECTX_FABRIC:?run this under scripts/connectx}/class/infiniband
expect() {
    [[ $1 == *"$2"* ]] || { echo "transports: \"$2\" is not in: $1" >&2 && exit 1; }
}
trap 'echo "1: CA" | tee "$node_type"/*/node_type >/dev/null' EXIT

for device in '4: RNIC/is an iWARP device' '7: unspecified/like EFA'; do
    for n in 0 1; do
        echo '1: CA' >"$node_type/mlx5_$((1 - n))/node_type"
        echo "${device%/*}" >"$node_type/mlx5_$n/node_type"
        expect "$(build/bin/rcgate doctor || true)" "mlx5_$((1 - n))/1 is active"
        expect "$(build/bin/rcgate doctor --device "mlx5_$n" || true)" "${device#*/}"
    done
done
