#!/bin/sh
# Makes one object of cargo's archive, in which only the C API is global.
#
#   prelink.sh CARGO_OUTPUT_DIR OBJECT
#
# The archive also defines Rust's runtime and its own copies of libm's functions. In a host program
# those would clash with another Rust library's, or silently stand in for the system's.
set -eu
built=$1 object=$2 work=$2.work
mkdir -p "$work"

nm --dynamic --defined-only "$built/librcgate.so" >"$work/defined"
awk '{ print $3 }' "$work/defined" >"$work/exports"
sed 's/^/--require-defined=/' "$work/exports" >"$work/roots"
ld --relocatable --gc-sections --force-group-allocation --strip-debug "@$work/roots" \
    "$built/librcgate.a" -o "$work/whole.o"

# Dropped code leaves its imports behind, so of the symbols that nothing needs only Rust's names
# stay, for profiles. Rust's bitcode goes too: it crashes an nm or ar with an older LLVM plug-in.
objcopy --keep-global-symbols="$work/exports" --strip-unneeded --wildcard --keep-symbol='_[RZ]*' \
    --remove-section='.llvm*' "$work/whole.o" "$object"
rm -r "$work"
