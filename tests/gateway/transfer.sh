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
[ "$(metric transferred_bytes_total)" = $((2 * (1 + (large << 20)))) ]

printf 'past 4 GiB' | dd of="$root/bucket/sparse" bs=1 seek=5000000000 status=none
[ "$(gateway-range "$url/bucket/sparse" 5000000000 10)" = 'past 4 GiB' ]
stop_gateway

# Clients die: with a session, with their bytes written, and while READY is being answered.
start_gateway --timeout 1
echo 'old bytes' >"$root/bucket/kept"
echo 'new bytes' >small
# shellcheck disable=SC2016
export RUN='kill -KILL $PPID'
BEFORE=/ready refuses '' faulty_copy small "$url/bucket/kept"
BEFORE=/ready refuses '' faulty_copy "$url/bucket/kept" never
patience=0.5 refuses 'timed out' ready "$(open_session PUT /bucket/kept)"
if [ "$device" = soft ]; then
    for step in uploads /prepare /ready uploadId; do
        BEFORE=$step refuses '' faulty_copy sent "$url/bucket/kept"
    done
fi
for _ in {1..100}; do
    if [ "$(metric sessions)" = 0 ]; then break; else sleep 0.1; fi
done
s3 /.rcgate/metrics >metrics
[ "$(metric sessions_ended_total)" -ge 3 ]
[ "$(metric sessions)" = 0 ]
grep -qx 'rcgate_staged_bytes 0' metrics
grep -qx 'rcgate_poisoned 0' metrics
[ "$(cat "$root/bucket/kept")" = 'old bytes' ]
[ ! -e never ]
if [ "$device" != soft ]; then
    # The pool's spare queue pairs remain, but none is connected.
    sleep 1
    rdma resource show qp >qps
    grep -q "type RC .*pid $gateway " qps
    refuses '' grep -E "type RC state RT[RS] .*pid $gateway " qps
fi
stop_gateway
