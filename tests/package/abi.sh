#!/usr/bin/env bash
# The header keeps to the released one, and the check can tell a break from an addition.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/abi" check

check_after() {
    sed "$1" "$root/include/rcgate.h" >changed.h
    ! cmp -s changed.h "$root/include/rcgate.h" || fail "'$1' changes nothing"
    "$root/scripts/abi" check changed.h 2>report
}

for breakage in 's/RC_E_LIMIT 10/RC_E_LIMIT 12/' '/^void rc_cancel_all(/d' \
    's/^int rc_table_erase(/long rc_table_erase(/' 's/^  uint32_t cookie;/  uint16_t cookie;/' \
    's/^} rc_device_opts;/  int added;\n&/' 's/ended\[7\]/ended[8]/' \
    's/int outcome, uint64_t/long outcome, uint64_t/'; do
    ! check_after "$breakage" || fail "the check lets '$breakage' through"
    grep -q 'The ABI has lost' report || fail "'$breakage': $(cat report)"
done
for addition in 's/^} rc_ring_opts;/  int added;\n&/' \
    's/^void rc_cancel_all(/int rc_added(void);\n&/'; do
    check_after "$addition" || fail "the check refuses '$addition': $(cat report)"
done

cp -r "$root/src/ffi" ffi
sed -i '/impl Growable for rc_stats /{n;s/= [0-9]*;/= size_of::<Self>();/}' ffi/server/stats.rs
! "$root/scripts/abi" check "$root/include/rcgate.h" ffi 2>report || fail "FIRST_SIZE may follow the struct"
grep -q 'rc_stats: .*FIRST_SIZE' report || fail "$(cat report)"
