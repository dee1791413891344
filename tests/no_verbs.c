/* With no libibverbs, or no device, the library still loads and says which it lacks. */
#include "rig.h"
#include <dlfcn.h>

static int hide_the_library = 1;

/* Stands in front of libc's, so that the library can seem not to be installed. */
void *dlopen(const char *file, int flags) {
    void *(*real)(const char *, int);
    *(void **)&real = dlsym(RTLD_NEXT, "dlopen");
    int hidden = hide_the_library && file && strstr(file, "libibverbs");
    return real(hidden ? "libibverbs.so.absent" : file, flags);
}

int main(void) {
    CHECK(!dlsym(RTLD_DEFAULT, "ibv_open_device"));
    rc_device_opts opts;
    rc_server *server = NULL;
    OK(rc_device_opts_init(&opts));
    opts.dev_name = "no-such-device";
    REFUSED(rc_server_init(&opts, &server), RC_E_INTERNAL, "cannot load libibverbs.so.1");
    hide_the_library = 0;
    REFUSED(rc_server_init(&opts, &server), RC_E_INTERNAL, "no RDMA device");
    CHECK(!server);

    setenv("RCGATE_DEVICES", "soft", 1);
    opts.dev_name = NULL;
    opts.gid_hint = "198.51.100.7";
    REFUSED(rc_server_init(&opts, &server), RC_E_INTERNAL, "gid_hint");
    CHECK(!strstr(rc_last_error(), "soft"));
    return 0;
}
