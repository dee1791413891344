/* Preloaded into the examples. It writes each sync and each naming of a file to the file $CALLS.
 * With BARE_FILE_SYSTEM set, there are no extended attributes and no files without names. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

static void note(const char *call, int fd, const char *name) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    FILE *log = fopen(getenv("CALLS"), "a");
    if (!log || readlink(link, path, sizeof path - 1) < 0) {
        abort();
    }
    fprintf(log, "%s %s%s%s\n", call, path, *name ? "/" : "", name);
    fclose(log);
}

static int lacks_feature(void) { return getenv("BARE_FILE_SYSTEM") && (errno = ENOTSUP); }

int fsync(int fd) {
    note("sync", fd, "");
    return syscall(SYS_fsync, fd);
}

int renameat(int from_folder, const char *from, int to_folder, const char *to) {
    note("name", to_folder, to);
    return syscall(SYS_renameat2, from_folder, from, to_folder, to, 0);
}

int openat(int folder, const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    int mode = is_nameless || (flags & O_CREAT) ? va_arg(rest, int) : 0;
    va_end(rest);
    return is_nameless && lacks_feature() ? -1 : syscall(SYS_openat, folder, name, flags, mode);
}

int fsetxattr(int fd, const char *name, const void *value, size_t size, int flags) {
    return lacks_feature() ? -1 : syscall(SYS_fsetxattr, fd, name, value, size, flags);
}

ssize_t fgetxattr(int fd, const char *name, void *value, size_t size) {
    return lacks_feature() ? -1 : syscall(SYS_fgetxattr, fd, name, value, size);
}
