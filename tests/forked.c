/* A forked child can use a device of its own, whatever its parent's threads were waiting on. */
#include "rig.h"
#include <sys/wait.h>
#include <unistd.h>

static uint8_t object[65536];

static struct rig open_and_use(void) {
    struct rig rig = rig_open(roomy_opts(), sizeof object);
    for (int turn = 0; turn < 8; turn++) {
        struct flow flow = flow_begin(&rig, turn % 2, 0, sizeof object);
        rc_ready_resp final;
        OK(rc_prepare(rig.server, &flow.request, &flow.reply));
        flow_publish(&rig, &flow, flow.request.op == RC_OP_GET ? object : NULL);
        flow_connect(&flow);
        OK(rc_ready_transfer(rig.server, &flow.ready, &final));
        OK(rc_finish_final(rig.server, id_of(&flow)));
        flow_finish(&flow, &final);
    }
    return rig;
}

int main(void) {
    for (int turn = 0; turn < 40; turn++) {
        struct rig parents = open_and_use();
        usleep(5000);
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            alarm(30);
            for (int again = 0; again < 3; again++) {
                struct rig own = open_and_use();
                rig_close(&own);
            }
            _exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child);
        EXPECT(status, 0);
        rig_close(&parents);
    }
    return 0;
}
