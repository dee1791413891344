#!/usr/bin/env bash
# A Go program, linked as versitygw links, runs a PUT and a GET with all three callbacks.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

mkdir -p cuwrapper/rc rdma
cp "$build/versitygw/rc_server_abi.h" cuwrapper/rc/
cp "$build/versitygw/librcserver.a" rdma/
cp -r "$here/cgo" rdma/rcserver
cd rdma/rcserver
CGO_ENABLED=1 GOCACHE=$build/go-cache go build -o gateway .
RCGATE_LOG=debug timeout 60 ./gateway
