#!/usr/bin/env bash
# Event loops, GETs from a region and the checksum, on the software device.
set -euo pipefail
bench-loop
cargo bench --quiet --bench loop_calls
