#!/usr/bin/env bash
# Runs the manual's `sh` blocks, each page's in order, in a folder that stands in for a checkout.
# Commands that need hardware or a second host are in `console` blocks, which are not run.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir scripts stand-ins
cp -r "$root/tests/package/checkout" versitygw
ln -s "$root/build" "$root/README.md" .

stand_in() {
    printf '#!/bin/sh\n%s\n' "$2" >"$1"
    chmod +x "$1"
}
for script in "$root"/scripts/*; do
    stand_in "scripts/${script##*/}" "exec '$script' \"\$@\""
done
# It is what runs this.
stand_in scripts/test 'test $# = 0'
stand_in stand-ins/sudo "exec env DESTDIR='$work/installed' \"\$@\""

export PATH=$work/stand-ins:$root/build/bin:$PATH VGW=$work/versitygw no_proxy='*'
export RCGATE_DEVICES=soft
port=$((20000 + RANDOM % 10000))
for page in "$root"/README.md "$root"/docs/*.md; do
    # shellcheck disable=SC2016 # Those are Markdown's backquotes.
    sed -n '/^```sh$/,/^```$/{/^```/d;s/:9000\b/:'$port'/g;p}' "$page" >commands
    # shellcheck disable=SC2016 # The inner shell expands it.
    bash -euo pipefail -c 'trap "kill \$(jobs -p) 2>/dev/null || true" EXIT; source commands' ||
        { echo "a command in ${page#"$root"/} failed" >&2 && exit 1; }
done
[ -n "$(find installed -path '*/include/rcgate.h' -not -path '*/doc/*')" ] || { echo "the README installs no header" >&2 && exit 1; }
cmp README.md copy.md
