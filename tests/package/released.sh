#!/usr/bin/env bash
# A program that was built against the released header runs on this library.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

growable=$(gcc -E -P "$here/released/rcgate.h" | grep -B1 struct_size | grep -o 'rc_[a-z_]*')
[ -n "$growable" ] || fail "the released header has no struct that can grow"
for type in $growable; do
    grep -q "SIZED($type)" "$here/released/program.c" || fail "program.c does not pass $type"
done
gcc -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -I"$here/released" "$here/released/program.c" \
    -o program -L"$build" -lrcgate
LD_LIBRARY_PATH=$build ./program
