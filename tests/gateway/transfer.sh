# shellcheck shell=bash disable=SC2154
# The two examples together. TEST_LARGE_MIB sizes the largest file, which is small by default on
# anything but the software device, since Soft-RoCE is slow.
[ "$device" = soft ] && large=${TEST_LARGE_MIB:-100} || large=${TEST_LARGE_MIB:-9}

round_trip() {
    local size=$1 key=$2 way=$3
    head -c "$size" /dev/urandom >sent
    says "$way" copy sent "$url/bucket/$key"
    cmp sent "$root/bucket/$key"
    says "$way" copy "$url/bucket/$key" back
    cmp sent back
}

start_gateway
round_trip 0 'rien du tout é' 'the object is empty, so it goes over plain HTTP'
round_trip 1 'un café/ü 1+1 & 100%.bin' 'over RDMA'
round_trip $((large << 20)) 'große Datei.bin' 'over RDMA'

printf 'past 4 GiB' | dd of="$root/bucket/sparse" bs=1 seek=5000000000 status=none
[ "$(gateway-range "$url/bucket/sparse" 5000000000 10)" = 'past 4 GiB' ]
eventually metric_is transferred_bytes_total $((2 * (1 + (large << 20)) + 10))

head -c 9M /dev/urandom >sent
says 'over RDMA' limited rcgate-copy --device "$device" sent "$url/bucket/limited"
says 'over RDMA' limited rcgate-copy --device "$device" "$url/bucket/limited" back
cmp sent back
stop_gateway

# Clients die: with their bytes written, with a receive posted, at each step of a multipart upload,
# and while READY is being answered.
start_gateway --timeout 2
echo 'old bytes' >"$root/bucket/kept"
echo 'new bytes' >small
# shellcheck disable=SC2016
export RUN='echo dying; kill -KILL $PPID'
BEFORE=/ready refuses dying faulty_copy small "$url/bucket/kept"
BEFORE=/ready refuses dying faulty_copy "$url/bucket/kept" never
if [ "$device" = soft ]; then
    head -c 17M /dev/zero >parts
    for step in uploads /prepare /ready uploadId; do
        BEFORE=$step refuses dying faulty_copy parts "$url/bucket/kept"
    done
    patience=0.3 refuses 'timed out' ready "$(open_session PUT /bucket/kept)"
fi
for name in sessions staged_bytes poisoned; do
    eventually metric_is "$name" 0
done
[ "$(metric sessions_ended_total)" -gt 0 ]
[ "$(cat "$root/bucket/kept")" = 'old bytes' ]
[ ! -e never ]

# The kernel lists each queue pair under the thread that made it. The pool keeps its spares, but
# none may stay connected.
if [[ $device == rxe* ]]; then
    threads=$(cd "/proc/$gateway/task" && echo * | tr ' ' '|')
    none_is_connected() {
        rdma resource show qp | grep -E " pid ($threads) " >qps && ! grep -q 'state RT[RS]' qps
    }
    eventually none_is_connected
fi
stop_gateway
