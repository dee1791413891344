#!/bin/sh
# Makes rcgate.o of cargo's output: the whole library, optimized as one, in which only the C API is
# global. rcgate-versitygw.o is the same with versitygw's other two ABIs, and with "rcgate_" before
# each name; versitygw/entries.sh says why.
#
#   RUSTC=PATH prelink.sh CARGO_OUTPUT_DIR
#
# A plain Rust archive also defines Rust's runtime and its own copies of libm's functions. In a host
# program those would clash with another Rust library's, or silently stand in for the system's.
set -eu
built=$1 object=$1/rcgate.o
if [ -e "$object" ] && [ -e "$built/rcgate-versitygw.o" ] &&
    [ -z "$(find "$built"/librcgate*.rlib "$0" -newer "$object")" ]; then
    exit 0
fi
work=$(mktemp -d "$object.XXXXXX")
trap 'rm -rf "$work"' EXIT

# shellcheck disable=SC2086 # RUSTFLAGS is a list of words.
echo 'extern crate rcgate_versitygw;' | "$RUSTC" - --crate-name whole --crate-type staticlib \
    -C lto=fat -C opt-level=3 -C codegen-units=1 ${RUSTFLAGS:-} \
    --extern "rcgate_versitygw=$built/librcgate_versitygw.rlib" -L "$built/deps" -o "$work/whole.a"

# keep_exports_of LIBRARY makes whole.o.
keep_exports_of() {
    nm --dynamic --defined-only "$1" >"$work/defined"
    awk '{ print $3 }' "$work/defined" >"$work/exports"
    sed 's/^/--require-defined=/' "$work/exports" >"$work/roots"
    ld --relocatable --gc-sections --force-group-allocation --strip-debug "@$work/roots" \
        "$work/whole.a" -o "$work/whole.o"

    # Dropped code leaves its imports behind, so of the symbols that nothing needs only Rust's names
    # stay, for profiles. Rust's bitcode goes too: it crashes an nm or ar with an older LLVM plug-in.
    objcopy --keep-global-symbols="$work/exports" --strip-unneeded --wildcard \
        --keep-symbol='_[RZ]*' --remove-section='.llvm*' "$work/whole.o"
}

keep_exports_of "$built/librcgate_versitygw.so"
sed 's/.*/& rcgate_&/' "$work/exports" >"$work/renames"
objcopy --redefine-syms="$work/renames" "$work/whole.o"
mv "$work/whole.o" "$built/rcgate-versitygw.o"

keep_exports_of "$built/librcgate.so"
mv "$work/whole.o" "$object"
