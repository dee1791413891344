#!/usr/bin/env bash
# A Go program, linked as versitygw links, runs a PUT and a GET with all three callbacks, and a
# GET through each of the other two ABIs.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

mkdir -p cuwrapper/rc rdma
cp "$build/versitygw/rc_server_abi.h" "$root"/tests/versitygw/*.h cuwrapper/rc/
cp "$build"/versitygw/*.a rdma/
cp -r "$here/cgo" rdma/rcserver
cd rdma/rcserver
CGO_ENABLED=1 GOCACHE=$build/go-cache go build -o gateway .
RCGATE_DEVICES=soft RCGATE_LOG=debug timeout 60 ./gateway
