#!/bin/sh
# Makes rcgate.o of cargo's output: the whole library, optimized as one, in which only the C API is
# global.
#
#   RUSTC=PATH prelink.sh CARGO_OUTPUT_DIR
#
# A plain Rust archive also defines Rust's runtime and its own copies of libm's functions. In a host
# program those would clash with another Rust library's, or silently stand in for the system's.
set -eu
built=$1 object=$1/rcgate.o
if [ -e "$object" ] && [ -z "$(find "$built/librcgate.rlib" "$0" -newer "$object")" ]; then
    exit 0
fi
work=$(mktemp -d "$object.XXXXXX")
trap 'rm -rf "$work"' EXIT

# shellcheck disable=SC2086 # RUSTFLAGS is a list of words.
echo 'extern crate rcgate;' | "$RUSTC" - --crate-name whole --crate-type staticlib \
    -C lto=fat -C opt-level=3 -C codegen-units=1 ${RUSTFLAGS:-} \
    --extern "rcgate=$built/librcgate.rlib" -L "$built/deps" -o "$work/whole.a"

nm --dynamic --defined-only "$built/librcgate.so" >"$work/defined"
awk '{ print $3 }' "$work/defined" >"$work/exports"
sed 's/^/--require-defined=/' "$work/exports" >"$work/roots"
ld --relocatable --gc-sections --force-group-allocation --strip-debug "@$work/roots" \
    "$work/whole.a" -o "$work/whole.o"

# Dropped code leaves its imports behind, so of the symbols that nothing needs only Rust's names
# stay, for profiles. Rust's bitcode goes too: it crashes an nm or ar with an older LLVM plug-in.
objcopy --keep-global-symbols="$work/exports" --strip-unneeded --wildcard --keep-symbol='_[RZ]*' \
    --remove-section='.llvm*' "$work/whole.o"
mv "$work/whole.o" "$object"
