#!/usr/bin/env bash
# The first session of each size on Soft-RoCE, beside making everything for each session.
set -euo pipefail
scripts/softroce sh -ec 'bench-sessions-speed cold; bench-sessions-speed warmed'
