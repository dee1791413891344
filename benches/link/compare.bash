# What benches/link.sh and benches/blocks.sh share. A contender is a command that prints the
# microseconds that one item takes.

export KIB=1024 MIB=1048576

# ours LOAD SIZE BATCH ROUNDS [IN_FLIGHT [LINKS [BUSY]]]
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
    local run="$1 -x ${GID_INDEX:-1} -F -p $port -s $size -n $3 ${*:4}"
    client_of "$run -d $TEST_SERVER_DEVICE" "$run -d $TEST_CLIENT_DEVICE 127.0.0.1" 2>/dev/null |
        awk -v size="$size" -v program="$1" '
            $1 == size { print program ~ /_lat$/ ? $6 : size / ($4 * 1.048576) }'
}

# on_soft OP SIZE BATCH THREADS, where the item is a whole batch
on_soft() {
    timeout 60 rcgate bench --device soft --seconds 0.2 --json --ops "$1" --sizes "$2" \
        --batch "$3" --threads "$4" | jq '.rows[0] | 1e6 * .batch / .objects_per_second'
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

# beside_tcp OP SIZE BATCH
#
# With one link and with two, each on its own thread. A TCP stream's object is as large as a batch,
# so that both pass over as much memory.
beside_tcp() {
    local bytes=$(($2 * $3)) links
    for links in 1 2; do
        compare "soft: $1, $3 x $2 B, $links at once" $bytes "on_soft $1 $2 $3 $links" \
            "TCP: on_soft tcp-stream $bytes 1 $links" 0.7
    done
}

# among_links DEVICE LOAD SIZE BATCH ROUNDS
#
# Flat allows a quarter more. 
among_links() {
    local figure="$1: $2, $4 x $3 B" load="ours ${*:2}" TURNS=3
    compare "$figure, 999 links idle" us "$load 1 1000 1" "none: $load 1" 0.8
    compare "$figure, 100 at once on 1,000 links" us "$load 100 1000" "100: $load 100 100" 0.8
    compare "$figure, one on each of 1,000 links" us "$load 1000 1000" "100: $load 100 100" 0.8
}
