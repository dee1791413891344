# The start of each test here: TEST.sh BUILD_DIR CARGO_DIR VERSION. It runs in a folder of its own.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
export LC_ALL=C
here=$(realpath "$(dirname "$0")")
root=$(realpath "$here/../..")
build=$(realpath "$1") cargo_dir=$(realpath "$2") version=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Fails unless PREFIX holds everything that an installation should.
check_installed() {
    local prefix=$1 name
    for name in librcgate.so librcgate.so.1 librcgate.a rcgate.h rcgate.hpp asio.hpp rcgate.pc \
        rcgate-config.cmake rcgate-config-version.cmake LICENSE-MIT; do
        [ -e "$(find "$prefix" -name "$name")" ] || fail "$prefix has no $name"
    done
    "$prefix/bin/rcgate" --version | grep -F "$version"
}
