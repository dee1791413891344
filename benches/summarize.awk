# Turns a group's samples into its table, and exits with 1 if a row misses its target or has a
# sample that is not a number. scripts/bench describes the input.

function median(samples, figure,    sorted, n, i, j) {
    n = count[figure]
    for (i = 1; i <= n; i++) {
        for (j = i; j > 1 && sorted[j - 1] > samples[figure, i]; j--) sorted[j] = sorted[j - 1]
        sorted[j] = samples[figure, i]
    }
    return sorted[int(n / 2) + 1]
}

BEGIN {
    FS = "\t"
    number = "^-?[0-9.]+(e[-+]?[0-9]+)?$"
    printf "%-64s %10s %10s %-7s %8s %7s\n", group, "ours", "baseline", "", "ratio", "target"
    fflush()
}

$1 != "row" { print; next }

$4 !~ number || $5 !~ number {
    print "no figure for " $2 >"/dev/stderr"
    failed = 1
    next
}

{
    if (!count[$2]++) figures[++rows] = $2
    our_samples[$2, count[$2]] = $4 + 0
    baseline_samples[$2, count[$2]] = $5 + 0
    unit[$2] = $3; better[$2] = $6; target[$2] = $7 + 0
}

END {
    for (row = 1; row <= rows; row++) {
        figure = figures[row]
        ours = median(our_samples, figure)
        baseline = median(baseline_samples, figure)
        over = better[figure] == "more" ? ours : baseline
        under = better[figure] == "more" ? baseline : ours
        missed = over < under * target[figure]
        if (missed) failed = 1
        printf "%-64s %10.5g %10.5g %-7s %8s %7s%s\n", figure, ours, baseline, unit[figure],
            (under > 0 ? sprintf("%.2fx", over / under) : "-"),
            (target[figure] > 0 ? target[figure] "x" : "-"), (missed ? "  MISSED" : "")
    }
    exit failed
}
