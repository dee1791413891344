#!/usr/bin/env bash
# What a session costs the gateway: on Soft-RoCE beside the verbs that versitygw's module issues,
# and on both back ends with many sessions open.
set -euo pipefail
bench-sessions-crowd
scripts/softroce sh -ec 'bench-sessions-speed; bench-sessions-crowd'
