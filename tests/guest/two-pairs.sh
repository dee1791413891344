#!/usr/bin/env bash
# In the Soft-RoCE guest: a second pair of devices, rxe2 and rxe3, on a network of its own.
#
#   two-pairs.sh add RATE     Adds it, and holds both pairs to RATE, as tc writes it
#   two-pairs.sh up N         Brings back pair 0 or 1, once it has been taken down
#   two-pairs.sh remove
set -euo pipefail
[ -e /dev/job/run ] || { echo "run this under scripts/softroce" >&2; exit 2; }
networks=(192.0.2 198.51.100)

bring_up() {
    local n
    for n in $((2 * $1)) $((2 * $1 + 1)); do
        ip link set "roce$n" up
        ip neigh replace "${networks[$1]}.$((2 - n % 2))" dev "roce$n" \
            lladdr "$(cat "/sys/class/net/roce$((n ^ 1))/address")"
    done
}

case $1 in
add)
    ip link add roce2 type veth peer name roce3
    for n in 2 3; do
        echo 1 >"/proc/sys/net/ipv4/conf/roce$n/accept_local"
        ip addr add "${networks[1]}.$((n - 1))/24" dev "roce$n"
        ip link set "roce$n" mtu "$(cat /sys/class/net/roce0/mtu)" up
        rdma link add "rxe$n" type rxe netdev "roce$n"
    done
    bring_up 1
    for n in 0 1 2 3; do tc qdisc replace dev "roce$n" root netem rate "$2"; done
    ;;
up) bring_up "$2" ;;
remove)
    for n in 0 1; do tc qdisc del dev "roce$n" root; done
    for n in 2 3; do rdma link delete "rxe$n"; done
    ip link del roce2
    ;;
esac
