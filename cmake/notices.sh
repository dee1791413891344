#!/bin/sh
# Fills a folder with our licences, and the notices of all that is compiled into the library and
# the command. Cargo says which crates those are, and each crate's own files give the text.
#
#   CARGO=PATH RUSTC=PATH notices.sh CARGO_TARGET_DIR FOLDER
set -eu
export LC_ALL=C
folder=$2
mkdir -p "$folder"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$CARGO" tree --quiet --locked --edges normal,no-proc-macro --prefix none \
    --format '{p}' >"$work/tree"
# All is built already. Unlike `cargo metadata`, this downloads no crate that only the tests use.
"$CARGO" build --quiet --release --locked --target-dir "$1" \
    --message-format json >"$work/built"
sed -n 's/.*"manifest_path":"\([^"]*\)".*/\1/p' "$work/built" | sort -u >"$work/manifests"

# field NAME MANIFEST
field() {
    sed -n "s/^$1 = \"\\(.*\\)\"\$/\\1/p" "$2" | head -n 1
}

while read -r manifest; do
    echo "$(field name "$manifest") v$(field version "$manifest") $manifest"
done <"$work/manifests" >"$work/places"

print_crate() {
    manifest=$(awk -v crate="$1 " 'index($0, crate) == 1 { print substr($0, length(crate) + 1) }' \
        "$work/places")
    find "${manifest%/*}" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' \
        -o -iname 'copyright*' -o -iname 'notice*' \) | sort >"$work/files"
    [ -s "$work/files" ] || { echo "notices.sh: $1 has no licence file" >&2 && exit 1; }
    printf '\n======== %s\n' "$1"
    field license "$manifest"
    field repository "$manifest"
    while read -r file; do
        printf '\n-------- %s\n\n' "${file##*/}"
        cat "$file"
    done <"$work/files"
}

{
    echo "rcgate contains the crates below, and the standard library of $("$RUSTC" --version),"
    echo "which is under MIT OR Apache-2.0: https://github.com/rust-lang/rust/blob/HEAD/COPYRIGHT"
    # Only our own packages, and repeats, have brackets after their names.
    grep -v -e '(' -e '^$' "$work/tree" | sort -u | while read -r crate; do print_crate "$crate"; done
} >"$work/notices"

# A distribution's Rust may keep this elsewhere.
standard_library=$("$RUSTC" --print sysroot)/share/doc/rust/COPYRIGHT-library.html
if [ -e "$standard_library" ]; then
    cp "$standard_library" "$folder/RUST-STD-NOTICES.html"
fi
cp LICENSE-APACHE LICENSE-MIT "$folder"
cp "$work/notices" "$folder/THIRD-PARTY-NOTICES"
