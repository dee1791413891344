/* Timing, and reporting samples to scripts/bench. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static inline int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Sorts `samples`. */
static inline double median(double *samples, size_t count) {
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

/* Whether the figure is a rate, or a time or other cost. */
enum better { MORE_IS_BETTER, LESS_IS_BETTER };

/* One sample of a figure; scripts/bench shows the medians of its samples. Their ratio is above 1
 * when we are ahead, and must reach `target`; a target of 0 makes the row informative. For a fixed
 * limit, pass the limit as the baseline and 1 as the target. */
static inline void report(const char *figure, const char *unit, double ours, double baseline,
                          enum better better, double target) {
    printf("row\t%s\t%s\t%g\t%g\t%s\t%g\n", figure, unit, ours, baseline,
           better == MORE_IS_BETTER ? "more" : "less", target);
    fflush(stdout);
}
