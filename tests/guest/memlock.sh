#!/usr/bin/env bash
# Runs a gateway as an ordinary user with little locked memory.
#
#   scripts/build guest-memlock && scripts/softroce tests/guest/memlock.sh
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${TEST_SERVER_DEVICE:-} != rxe* ]]; then
    echo "memlock: run this under scripts/softroce" >&2
    exit 2
fi
# The guest has no udev, which would do this.
chmod a+rw /dev/infiniband/uverbs*
for limit_kib in 64 4096; do
    build/bin/guest-memlock "$limit_kib"
done
