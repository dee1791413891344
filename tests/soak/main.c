/* soak [SESSIONS [SECONDS]]      See scripts/soak. */
#include "soak.h"
#include <malloc.h>

static bool missed;

void judge(const char *what, double figure, double most) {
    bool within = figure <= most;
    printf("  %-58s %8.2f, at most %.2f%s\n", what, figure, most, within ? "" : "  FAILED");
    missed |= !within;
}

double heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
}

rc_event wait_for_event(rc_queue *queue) {
    rc_event event;
    size_t count;
    OK(rc_queue_wait(queue, 60000, &event, 1, &count));
    EXPECT(count, 1);
    return event;
}

int main(int argc, char **argv) {
    be_remote_if_asked(argc, argv);
    be_token_remote_if_asked(argc, argv);
    uint64_t sessions = argument(argc, argv, 1, 1000000), spread = argument(argc, argv, 2, 200);
    if (sessions < 1000) {
        fprintf(stderr, "soak: it takes at least 1000 sessions\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    size_t before = descriptors_and_threads();
    soak_endurance(sessions, (double)spread);
    soak_fairness();
    soak_churn();
    soak_scale();
    EVENTUALLY(descriptors_and_threads() == before);
    return missed;
}
