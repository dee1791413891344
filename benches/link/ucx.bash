# UCX over TCP, as a contender for benches/link/compare.bash.

# Older releases are several times slower, and would flatter us.
OLDEST_UCX=1.22

# Sets $ucx_bin and $ucx_version, and succeeds, if the folder has a UCX that is new enough.
try_ucx() {
    ucx_bin=$1
    [ -x "$ucx_bin/ucx_perftest" ] || return
    ucx_version=$("$ucx_bin/ucx_info" -v | grep -oE '[0-9]+(\.[0-9]+)+' | sed -n 1p)
    printf '%s\n' $OLDEST_UCX "$ucx_version" | sort --check=quiet --version-sort
}

find_ucx() {
    local own=$PWD/build/ucx
    try_ucx "$own/bin" || try_ucx "$(dirname "$(command -v ucx_perftest)")" || {
        command -v micromamba >/dev/null &&
            micromamba create --yes --quiet --prefix "$own" --channel conda-forge \
                "ucx>=$OLDEST_UCX" >&2 &&
            try_ucx "$own/bin"
    } || {
        echo "The link benchmarks need UCX $OLDEST_UCX or later, and found ${ucx_version:-none}." \
            "Put its ucx_perftest and ucx_info on the PATH, or put micromamba there," \
            "which will install conda-forge's ucx in build/." >&2
        return 1
    }
    echo "UCX is $ucx_version"
}

# ucx TEST SIZE COUNT
#
# By default UCX sends 8 KiB at a time, and asks before it sends a large message. Over TCP, larger
# segments save system calls, and a rendezvous only adds a round trip.
ucx() {
    local port=$((20000 + RANDOM % 10000)) program=${ucx_bin@Q}/ucx_perftest
    local -x UCX_TLS=tcp UCX_NET_DEVICES=lo
    local -x UCX_TCP_TX_SEG_SIZE=1m UCX_TCP_RX_SEG_SIZE=1m UCX_RNDV_THRESH=inf
    client_of "$program -p $port" \
        "$program 127.0.0.1 -p $port -t $1 -s $2 -n $3 -w $(($3 / 10)) -f -v" |
        tail -n 1 | cut -d , -f 4
}
