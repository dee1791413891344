#include "tokens.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/syscall.h>

static atomic_uint kernel_calls;

/* Soft-RoCE's completion queues are armed through the kernel, though that is no control verb. */
static bool arms_a_queue(const struct ib_uverbs_ioctl_hdr *call) {
    if (call->object_id != UVERBS_OBJECT_DEVICE || call->method_id != UVERBS_METHOD_INVOKE_WRITE) {
        return false;
    }
    for (unsigned at = 0; at < call->num_attrs; at++) {
        if (call->attrs[at].attr_id == UVERBS_ATTR_WRITE_CMD) {
            return call->attrs[at].data == IB_USER_VERBS_CMD_REQ_NOTIFY_CQ;
        }
    }
    return false;
}

/* Stands in for libc's, to count libibverbs' calls. */
int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    kernel_calls += request == RDMA_VERBS_IOCTL && !arms_a_queue(argument);
    return (int)syscall(SYS_ioctl, fd, request, argument);
}

unsigned control_verbs(void) {
    /* The simulated card takes no ioctls, but logs a line for each command. */
    const char *path = getenv("CONNECTX_LOG");
    if (!path) {
        return kernel_calls;
    }
    FILE *log = fopen(path, "re");
    CHECK(log);
    unsigned count = 0;
    for (int pid; fscanf(log, "%d %*[^\n]", &pid) == 1;) {
        count += pid == getpid();
    }
    fclose(log);
    return count;
}
