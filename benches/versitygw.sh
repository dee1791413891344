#!/usr/bin/env bash
# cuobj_server_* on the simulated ConnectX, and rdial_* on Soft-RoCE.
set -euo pipefail
scripts/connectx sh -ec 'bench-versitygw dc 4096; bench-versitygw dc 1000003'
scripts/softroce sh -ec 'bench-versitygw v3 4096; bench-versitygw v3 1000003'
