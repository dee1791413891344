#include "draft.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* Chooses a temporary name, and leaves a process that removes it when this one ends, even by
 * SIGKILL. */
static bool reserve_name(Draft *draft) {
    unsigned long long random;
    int alive[2];
    if (getrandom(&random, sizeof random, 0) < 0 || pipe2(alive, O_CLOEXEC) != 0) {
        return false;
    }
    snprintf(draft->temporary_name, sizeof draft->temporary_name, ".rcgate-copy-%llx", random);
    pid_t child = fork();
    if (child == 0) {
        setsid();
        close(alive[1]);
        while (read(alive[0], &random, 1) < 0 && errno == EINTR) {
        }
        unlinkat(draft->folder, draft->temporary_name, 0);
        _exit(0);
    }
    close(alive[0]);
    return child > 0;
}

static bool open_folder(Draft *draft, const char *path) {
    char folder[PATH_MAX], name[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    snprintf(name, sizeof name, "%s", path);
    if (strlen(basename(name)) > NAME_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    strcpy(draft->name, basename(name));
    draft->folder = open(dirname(folder), O_PATH | O_DIRECTORY);
    return draft->folder >= 0;
}

bool draft_open(Draft *draft, const char *path) {
    *draft = (Draft){.fd = -1, .folder = -1};
    if (!open_folder(draft, path)) {
        return false;
    }
    draft->fd = openat(draft->folder, ".", O_TMPFILE | O_WRONLY, 0666);
    /* Some file systems, such as NFS, have no files without names. */
    if (draft->fd < 0 && errno == EOPNOTSUPP && reserve_name(draft)) {
        draft->fd = openat(draft->folder, draft->temporary_name, O_CREAT | O_EXCL | O_WRONLY, 0666);
    }
    struct stat old;
    if (draft->fd < 0 || fstatat(draft->folder, draft->name, &old, 0) != 0) {
        return draft->fd >= 0;
    }
    /* Only root can give a file away, and a group that we cannot keep must not pass on its rights. */
    bool kept_group =
        fchown(draft->fd, old.st_uid, old.st_gid) == 0 || fchown(draft->fd, -1, old.st_gid) == 0;
    fchmod(draft->fd, old.st_mode & (kept_group ? 0777 : 0707));
    return true;
}

static bool link_as(const Draft *draft, const char *name) {
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", draft->fd);
    return linkat(AT_FDCWD, self, draft->folder, name, AT_SYMLINK_FOLLOW) == 0;
}

static bool take_name(Draft *draft) {
    if (!draft->temporary_name[0]) {
        if (link_as(draft, draft->name)) {
            return true;
        }
        /* A link cannot replace a file, but a rename can. */
        if (errno != EEXIST || !reserve_name(draft) || !link_as(draft, draft->temporary_name)) {
            return false;
        }
    }
    return renameat(draft->folder, draft->temporary_name, draft->folder, draft->name) == 0;
}

/* A folder that can be written but not read cannot be opened to be synced. */
static bool sync_folder(const Draft *draft) {
    int folder = openat(draft->folder, ".", O_RDONLY);
    if (folder < 0) {
        return syncfs(draft->fd) == 0;
    }
    bool synced = fsync(folder) == 0 || errno == EINVAL;
    close(folder);
    return synced;
}

bool draft_commit(Draft *draft) {
    return fsync(draft->fd) == 0 && take_name(draft) && sync_folder(draft);
}

void draft_close(Draft *draft) {
    if (draft->temporary_name[0]) {
        unlinkat(draft->folder, draft->temporary_name, 0);
    }
    close(draft->fd);
    close(draft->folder);
}
