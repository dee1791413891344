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

# versitygw's archives each define one module's names, besides those that start with rcgate_.
gcc -fsyntax-only -aux-info prototypes -x c "$root/tests/versitygw/abis.h" 2>/dev/null
sed -n 's/.*extern [^(]*\b\(\(cuobj_server\|rdial\)_[a-z_]*\) (.*/\1/p' prototypes |
    sort - declared >all
nm --defined-only --dynamic "$build/versitygw/librcgate-versitygw.so" | awk '{ print $3 }' | sort |
    diff all - || fail "the three ABIs (<) and librcgate-versitygw.so (>) differ"
for module in rcserver:rc_ cuobjwrapper:cuobj_ rdialwrapper:rdial_; do
    nm --defined-only --extern-only "$build/versitygw/lib${module%:*}.a" |
        awk 'NF == 3 && $3 !~ /^rcgate_/ { print $3 }' | sort | diff <(grep "^${module#*:}" all) - ||
        fail "the ABI (<) and lib${module%:*}.a (>) differ"
done
newest=$(nm --dynamic "$build/versitygw/librcgate-versitygw.so" | sed -n 's/.* U .*@GLIBC_//p' |
    sort -V | tail -n 1)
printf '%s\n' "$newest" 2.34 | sort -V -C || fail "they need glibc $newest, and Rocky 9 has 2.34"

readelf --dynamic "$build/librcgate.so" >dynamic
grep -q 'SONAME.*\[librcgate\.so\.1\]' dynamic || fail "the SONAME is not librcgate.so.1"
! grep NEEDED dynamic | grep -Ev '\[(libc|libdl|libpthread|libgcc_s)\.so|\[ld-' ||
    fail "the library needs more than the C runtime"
