#!/usr/bin/env bash
# Sessions on soft from 1 byte to 1 GiB, each beside plain TCP on loopback moving the same objects.
# shellcheck disable=SC2016 # Those $ are jq's.
set -euo pipefail

# Odd sizes, and sizes a byte over a size class.
small=1,333,4k+1,64k+1,1000003
large=4M,4M+1,40000003,256M+1,1G

# Prints the results of a few runs. Each is a new pair of processes, so its pools start cold.
runs() {
    local count=$1
    shift
    for _ in $(seq "$count"); do
        timeout 300 rcgate bench --device soft --seconds 0.25 --json "$@"
    done
}

# Prints the samples that a jq program makes of each run's results, one size at a time.
report() {
    jq --raw-output '
        def of($op; figure): .[] | select(.op == $op) | figure;
        def megabytes($op): of($op; .bytes_per_second / 1e6);
        def rate($op): of($op; .objects_per_second);
        def us($op): of($op; .latency_us.p50);
        def first_us($op): of($op; .latency_us.first);
        def size: .[0].size as $bytes
            | first(([1073741824, "GiB"], [1048576, "MiB"], [1024, "KiB"]) as [$unit, $name]
                | select($bytes >= $unit and $bytes % $unit <= 1)
                | "\($bytes / $unit | floor) \($name)" + ["", "+1"][$bytes % $unit]) // "\($bytes) B";
        def sessions: "get", "get-staged", "put";
        .rows | group_by(.size)[] | '"$1"' | ["row"] + . | @tsv'
}

runs 3 --sizes $small --ops get,get-staged,put,tcp-trip | report '
    sessions as $op
    | ["\($op) of \(size), beside one TCP round trip", "us", us($op), us("tcp-trip"), "less", 0]'

runs 3 --sizes $large --ops get,tcp-stream,put,get-staged | report '
    sessions as $op
    | ["\($op) of \(size), beside a TCP stream", "MB/s", megabytes($op), megabytes("tcp-stream"),
        "more", if $op == "get-staged" then 0 else 0.8 end]'

for threads in 1 2 64; do
    runs 3 --threads $threads --sizes 4k+1 --ops get,put,tcp-trip | report '
        ("get", "put") as $op
        | ["\($op) of \(size), '$threads' at once, beside as many TCP round trips", "1/s",
            rate($op), rate("tcp-trip"), "more", 0]'
    runs 3 --threads $threads --sizes 4M+1 --ops get,tcp-stream,put | report '
        ("get", "put") as $op
        | ["\($op) of \(size), '$threads' at once, beside as many TCP streams", "MB/s",
            megabytes($op), megabytes("tcp-stream"), "more", 0]'
done

# Each pair of runs is merged into one.
for _ in 1 2 3; do
    for principals in 1 1000; do
        runs 1 --principals $principals --sizes 4k+1,4M+1 --ops get,get-staged,put
    done | jq --slurp '{rows: map(.rows[] + {principals})}'
done | report '
    sessions as $op
    | ["\($op) of \(size) for 1,000 principals, beside one", "1/s",
        (group_by(.principals) | reverse[] | rate($op)), "more", 0]'

for op in get get-staged put; do
    for size in 4k+1 4M+1; do
        runs 3 --sizes $size --ops $op
    done | report '
        .[0].op as $op
        | ["\($op) of \(size) in new processes, beside warm pools", "us", first_us($op), us($op),
            "less", 0]'
done
