# What benches/link.sh and benches/blocks.sh share. A contender is a command that prints the
# microseconds that one item takes.

export KIB=1024 MIB=1048576

# ours LOAD SIZE BATCH ROUNDS [IN_FLIGHT]
ours() { timeout 120 bench-link "$@"; }

# Starts a server, and runs its client as soon as that is listening on $port.
client_of() {
    local server=$1 client=$2
    timeout 120 bash -c "exec $server" >/dev/null &
    until ss -Hltn "sport = $port" | grep -q .; do kill -0 $! && sleep 0.05 || return; done
    timeout 120 bash -c "exec $client"
    wait $!
}

# perftest PROGRAM SIZE COUNT [OPTION...]
perftest() {
    local port=$((20000 + RANDOM % 10000)) size=$2
    local run="$1 -x 1 -F -p $port -s $size -n $3 ${*:4}"
    client_of "$run -d $TEST_SERVER_DEVICE" "$run -d $TEST_CLIENT_DEVICE 127.0.0.1" 2>/dev/null |
        awk -v size="$size" -v program="$1" '
            $1 == size { print program ~ /_lat$/ ? $6 : size / ($4 * 1.048576) }'
}

# ucx TEST SIZE COUNT
ucx() {
    local port=$((20000 + RANDOM % 10000))
    local -x UCX_TLS=tcp UCX_NET_DEVICES=lo
    client_of "ucx_perftest -p $port" \
        "ucx_perftest 127.0.0.1 -p $port -t $1 -s $2 -n $3 -w $(($3 / 10)) -f -v" |
        tail -n 1 | cut -d , -f 4
}

median() { printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"; }

# compare FIGURE UNIT OURS BASELINE TARGET [BASELINE TARGET]...
#
# The contenders take turns, and each baseline gets a row of medians. A baseline is "NAME: COMMAND".
# UNIT is us, k/s, or a size in bytes for MB/s.
compare() {
    local figure=$1 unit=$2 contenders=("$3") targets=(0) times=() at
    shift 3
    while [ $# -gt 0 ]; do contenders+=("$1") targets+=("$2") && shift 2; done
    for _ in $(seq "${TURNS:-5}"); do
        for at in "${!contenders[@]}"; do times[at]+=" $(${contenders[at]#*: })"; done
    done
    for at in $(seq $((${#contenders[@]} - 1))); do
        # shellcheck disable=SC2086 # Each holds a list.
        awk -v name="$figure, against ${contenders[at]%%: *}" -v unit="$unit" -v OFS='\t' \
            -v ours="$(median ${times[0]})" -v theirs="$(median ${times[at]})" \
            -v target="${targets[at]}" 'BEGIN {
            if (!(ours > 0 && theirs > 0)) { print "no figure for " name >"/dev/stderr"; exit 1 }
            each = unit == "k/s" ? 1000 : unit
            rate = unit == "k/s" ? unit : "MB/s"
            if (unit == "us") print "row", name, unit, ours, theirs, "less", target
            else print "row", name, rate, each / ours, each / theirs, "more", target
        }'
    done
}
