#!/usr/bin/env bash
# The session table and the retired ring, through the C API, beside the usual C++.
set -euo pipefail
bench-table
