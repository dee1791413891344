#!/usr/bin/env bash
# Sessions and tokens through C, C++ and Asio, and with ten times the usual number of clients.
set -euo pipefail
scripts/connectx bench-interfaces dc
bench-interfaces v3
