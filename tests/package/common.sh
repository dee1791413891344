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

# subtle's licence asks for its notice in a binary's papers, and only the command has clap.
check_licenses() {
    [[ -s $1/LICENSE-MIT && -s $1/LICENSE-APACHE ]] || fail "$1 lacks our licences"
    local line
    for line in '^=* subtle v' 'Redistributions in binary form' '^=* clap v'; do
        grep -q "$line" "$1/THIRD-PARTY-NOTICES" || fail "the notices in $1 lack '$line'"
    done
}

check_manual() {
    local page
    for page in README.md CHANGELOG.md docs; do
        diff -r "$root/$page" "$1/$page" || fail "$1/$page is not the checkout's"
    done
    "$root/tests/docs-links.py" "$1" || fail "a link in the installed manual is broken"
}

# Fails unless PREFIX holds everything that an installation should.
check_installed() {
    local prefix=$1 docs=$1/share/doc/rcgate name
    for name in librcgate.so librcgate.so.1 librcgate.a rcgate.h rcgate.hpp asio.hpp rcgate.pc \
        rcgate-config.cmake rcgate-config-version.cmake swap swap.mk libcuobjwrapper.a; do
        [ -e "$(find "$prefix" -name "$name" -not -path "$docs/*")" ] || fail "$prefix has no $name"
    done
    check_manual "$docs"
    check_licenses "$docs"
    check_licenses "$(find "$prefix" -name licenses)"
    "$prefix/bin/rcgate" --version | grep -F "$version"
}
