#!/usr/bin/env bash
# The bindings to libibverbs build with the oldest and the newest libclang that is installed.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

mapfile -t libraries < <(printf '%s\n' /usr/lib/llvm-*/lib/libclang-*.so.1 | grep -v cpp | sort -V)
[ ${#libraries[@]} -ge 2 ] || fail "two libclangs are needed: scripts/install-packages test"

# A copy of cargo's folder, so that only rdma-sys and bindgen are built again.
mkdir target
tar -C "$cargo_dir" --format=posix --exclude='*rcgate*' -cf - release | tar -C target -xf -
options=(--quiet --release --locked --manifest-path "$root/Cargo.toml" --target-dir target)
for library in "${libraries[0]}" "${libraries[-1]}"; do
    cargo clean "${options[@]}" --package rdma-sys
    LIBCLANG_PATH=$library cargo build "${options[@]}" --package rdma-sys
    grep -q 'pub struct ibv_qp_attr' target/release/build/rdma-sys-*/out/bindings.rs
    echo "built with $library"
done
