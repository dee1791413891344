#!/usr/bin/env bash
# What calling the static archive from Go adds to a session, on the software device.
set -euo pipefail
cd benches/cgo
# Go's cache does not notice a new archive, but it does notice new flags.
CGO_ENABLED=1 CGO_CFLAGS="-O2 -DARCHIVE=$(stat -c %Y ../../build/versitygw/librcserver.a)" go run .
