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

# compare FIGURE UNIT OURS BASELINE TARGET [BASELINE TARGET]...
#
# The contenders take turns, and each baseline gets a row. A baseline is "NAME: COMMAND". UNIT is
# us, k/s, or a size in bytes for MB/s.
compare() {
    local figure=$1 unit=$2 our_command=$3 baselines=("${@:4}") ours theirs at
    for _ in $(seq "${TURNS:-5}"); do
        ours=$($our_command)
        for ((at = 0; at < ${#baselines[@]}; at += 2)); do
            theirs=$(${baselines[at]#*: })
            awk -v name="$figure, against ${baselines[at]%%: *}" -v unit="$unit" -v OFS='\t' \
                -v ours="$ours" -v theirs="$theirs" -v target="${baselines[at + 1]}" 'BEGIN {
                if (!(ours > 0 && theirs > 0)) { print "no figure for " name >"/dev/stderr"; exit 1 }
                each = unit == "k/s" ? 1000 : unit
                rate = unit == "k/s" ? unit : "MB/s"
                if (unit == "us") print "row", name, unit, ours, theirs, "less", target
                else print "row", name, rate, each / ours, each / theirs, "more", target
            }'
        done
    done
}
