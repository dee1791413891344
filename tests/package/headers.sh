#!/usr/bin/env bash
# Each header compiles alone, and the C++ one has an owning type for every handle.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

compile() {
    echo "#include <$1>" | "${@:2}" -pedantic -Wall -Wextra -Wconversion -Wshadow -Werror \
        -I"$root/include" -fsyntax-only -
}

for compiler in gcc clang; do
    compile rcgate.h "$compiler" -x c -std=c99 -Wstrict-prototypes
    compile rcgate.h "$compiler" -x c++ -std=c++11
    compile rcgate.hpp "$compiler" -x c++ -std=c++17
    compile rcgate/asio.hpp "$compiler" -x c++ -std=c++17
done

sed -n 's/^typedef struct \(rc_[a-z_]*\) \1;$/\1/p' "$root/include/rcgate.h" | sort >handles
sed -n -e 's/^using .* = Handle<\(rc_[a-z_]*\), .*/\1/p' -e 's/^ *using pointer = \(rc_[a-z_]*\) .*/\1/p' \
    "$root/include/rcgate.hpp" | sort >owned
diff handles owned || fail "rcgate.hpp needs a Handle for each line marked <"
