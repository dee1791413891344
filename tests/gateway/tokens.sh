# shellcheck shell=bash disable=SC2154
# Memory tokens: the copier on each wire that the device has, and then clients that share no code
# with rcgate. TEST_LARGEST is the size of their largest object, which is small on Soft-RoCE.
case $device in
mlx5*) wires=(dc) lacking=v3 largest=$((1024 * 1024 * 1024 + 1)) ;;
rxe*) wires=(v3) lacking=dc largest=$((8 * 1024 * 1024 + 1)) ;;
*) wires=(v3 ' DC ') lacking= ;;
esac

start_gateway --timeout 4
head -c 9M /dev/urandom >sent
for wire in "${wires[@]}"; do
    says 'over RDMA' copy --wire "$wire" sent "$url/bucket/a b$wire"
    says 'over RDMA' copy --wire "$wire" "$url/bucket/a b$wire" back
    cmp sent back
    rm back
done
eventually metric_is token_transfers_ended_total $((4 * ${#wires[@]}))

says 'over RDMA' limited rcgate-copy --device "$device" --wire "${wires[0]}" sent "$url/bucket/limited"
says 'over RDMA' limited rcgate-copy --device "$device" --wire "${wires[0]}" "$url/bucket/limited" back
cmp sent back

if [ "$lacking" ]; then
    refuses rcgate-copy: copy --wire "$lacking" sent "$url/bucket/never"
    PYTHONPATH=$here python3 -B "$here/tokens/cases.py" "$url" "$root" "$gateway" "${TEST_LARGEST:-$largest}"
    eventually metric_is token_transfers 0
    eventually metric_is staged_bytes 0
else
    refuses 'must be v2, v3 or dc' copy --wire 'v3 x' sent "$url/bucket/never"
    STRICT=1 says 'wants larger parts' limited gateway-faulty-copy --device soft --wire v3 sent "$url/bucket/strict"
    cmp sent "$root/bucket/strict"
    [ -z "$(ls -A "$root/.rcgate")" ]
    for setting in none soft; do
        stop_gateway
        RCGATE_TOKEN_WIRES=none start_gateway --device "$setting"
        for wire in v3 dc; do
            says 'the server declined RDMA' copy --wire "$wire" sent "$url/bucket/plain"
            says 'the server declined RDMA' copy --wire "$wire" "$url/bucket/plain" back
            cmp sent back
            rm back "$root/bucket/plain"
        done
    done
fi
stop_gateway

# Left to itself, the kernel would send these requests from the gateway's address, not the token's.
if [[ $device == rxe* ]]; then
    start_gateway --listen 192.0.2.1:0
    says 'over RDMA' copy --wire v3 sent "$url/bucket/bound"
    says 'over RDMA' copy --wire v3 "$url/bucket/bound" bound
    cmp sent bound
    stop_gateway
fi
