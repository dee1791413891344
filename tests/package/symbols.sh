#!/usr/bin/env bash
# Each library exports the header's functions and nothing else, and needs only the C runtime.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

gcc -fsyntax-only -aux-info prototypes -x c "$root/include/rcgate.h"
sed -n 's/.*extern [^(]*\b\(rc_[a-z0-9_]*\) (.*/\1/p' prototypes | sort >declared
grep -qx rc_server_init declared || fail "the header's functions were not found"

check_exports() {
    nm --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort | diff declared - ||
        fail "the header (<) and ${*: -1} (>) differ"
}
check_exports --dynamic "$build/librcgate.so"
check_exports --extern-only "$build/librcgate.a"

readelf --dynamic "$build/librcgate.so" >dynamic
grep -q 'SONAME.*\[librcgate\.so\.1\]' dynamic || fail "the SONAME is not librcgate.so.1"
! grep NEEDED dynamic | grep -Ev '\[(libc|libdl|libpthread|libgcc_s)\.so|\[ld-' ||
    fail "the library needs more than the C runtime"
