#!/usr/bin/env bash
# A C and a C++ program move an object, shared and static, by each of the four routes.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

cp -r "$here/consumer" consumer
programs=(c-shared c-static cpp-shared cpp-static)

run_programs() {
    local route=$1 program linked
    for program in "${programs[@]}"; do
        [ "$(timeout 60 "$route/$program")" = "$version" ] || fail "$route/$program"
        linked=static
        [[ $(readelf --dynamic "$route/$program") != *librcgate.so.1* ]] || linked=shared
        [[ $program == *-$linked ]] || fail "$route/$program is linked $linked"
    done
}

# with_cmake ROUTE OPTION...
with_cmake() {
    cmake -S consumer -B "$1" --log-level=WARNING -DROUTE="$1" "${@:2}"
    cmake --build "$1" --parallel 2
    run_programs "$1"
}

cmake --install "$build" --prefix "$work/first" >/dev/null
prefix=$work/moved
mv first "$prefix"
check_installed "$prefix"
! grep -rIlF -e "$work/first" -e "$build" -e "$root" "$prefix" || fail "those files name a folder"

with_cmake find_package -G Ninja -DCMAKE_PREFIX_PATH="$prefix" -DVERSION="$version"

(
    PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name rcgate.pc)")
    export PKG_CONFIG_PATH LD_LIBRARY_PATH=$PKG_CONFIG_PATH/..
    pkg-config --exact-version "$version" rcgate
    mkdir pkg-config
    read -ra flags <<<"$(pkg-config --cflags rcgate)"
    gcc "${flags[@]}" -c consumer/move.c -o c.o
    g++ "${flags[@]}" -std=c++17 -c consumer/move.cpp -o cpp.o
    for kind in shared static; do
        package=rcgate-$kind
        read -ra flags <<<"$(pkg-config --libs "${package%-shared}")"
        gcc c.o "${flags[@]}" -o "pkg-config/c-$kind"
        g++ cpp.o "${flags[@]}" -o "pkg-config/cpp-$kind"
    done
    run_programs pkg-config
)

# The last two routes run cargo. They share its folder, so that it has nothing to compile again.
CC=clang CXX=clang++ with_cmake add_subdirectory -G 'Unix Makefiles' -DRCGATE="$root" \
    -DRCGATE_CARGO_DIR="$cargo_dir" -DCMAKE_INSTALL_DOCDIR=doc
cmake --install add_subdirectory --prefix "$work/theirs" >/dev/null
check_licenses theirs/doc
[ ! -e theirs/doc/README.md ] || fail "our README is in the folder of a project that includes us"

git init --quiet --bare --initial-branch=main origin.git
snapshot=(git -C "$root" --git-dir="$work/origin.git" --work-tree=. -c user.name=test
    -c user.email=test@localhost -c commit.gpgsign=false)
"${snapshot[@]}" add --all
"${snapshot[@]}" commit --quiet --message "The tree as it is"
with_cmake FetchContent -G Ninja -DRCGATE="file://$work/origin.git" -DRCGATE_CARGO_DIR="$cargo_dir"
written=$(git -C FetchContent/_deps/rcgate-src status --porcelain --ignored)
[ -z "$written" ] || fail "the build wrote into the source tree: $written"
