/* An object to a file, which gets its name only when it is whole. */
#include "draft.h"
#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    rc_wire_target_text target;
    char etag[128];
} Object;

/* Some servers quote an etag in one header and not in the other. */
static bool differ(const char *a, const char *b) {
    a += *a == '"';
    b += *b == '"';
    size_t length = strcspn(a, "\"");
    return *a && *b && (length != strcspn(b, "\"") || memcmp(a, b, length) != 0);
}

static bool get_piece(Job *job, Worker *worker, uint64_t index, uint64_t offset, uint64_t size) {
    (void)index;
    const Object *object = job->context;
    Piece piece = {.op = RC_OP_GET, .target = object->target, .offset = offset, .size = size};
    bool moved = move_piece(job, worker, &piece);
    if (moved ? differ(piece.etag, object->etag) : worker->http.code == 416) {
        return fail(&worker->http, "the object changed while it was being copied");
    }
    if (!moved) {
        return false;
    }
    for (uint64_t done = 0; done < size;) {
        const uint8_t *rest = worker->buffer + done;
        ssize_t written = job->is_in_order ? write(job->fd, rest, size - done)
                                           : pwrite(job->fd, rest, size - done, offset + done);
        if (!carry_on(&worker->http)) {
            return false;
        }
        if (written <= 0) {
            return fail(&worker->http, "cannot write the file: %m");
        }
        done += written;
    }
    return true;
}

static bool probe(Job *job, Object *object) {
    Http *http = &job->http;
    if (!ok(http, rc_wire_write_target(&job->url.target, &object->target))) {
        return false;
    }
    if (!http_send(http, "HEAD", object->target.text, NULL, 0)) {
        /* A reply to HEAD has no body, so ask again to hear the cause. */
        if (http->code == 0) {
            return false;
        }
        http_add_header(http, "Range", "bytes=0-0");
        http_send(http, "GET", object->target.text, NULL, 0);
        return false;
    }
    const char *length = http_header(http, "Content-Length");
    job->size = strtoull(length, NULL, 10);
    snprintf(object->etag, sizeof object->etag, "%s", http_header(http, "ETag"));
    return *length || fail(http, "the server did not give the object's size");
}

/* As with cp, a folder takes the key's last name. */
static bool name_file(Job *job, const char *given, char path[PATH_MAX]) {
    struct stat status;
    bool is_folder = stat(given, &status) == 0 && S_ISDIR(status.st_mode);
    int length = snprintf(path, PATH_MAX, "%s%s%s", given, is_folder ? "/" : "",
                          is_folder ? basename(job->url.target.key) : "");
    if (length >= PATH_MAX) {
        return fail(&job->http, "the file's name is too long");
    }
    return *basename(path) || fail(&job->http, "\"%s\" is not a file or an existing folder", given);
}

static bool replace_file(Job *job, const char *path) {
    Draft draft;
    bool whole = draft_open(&draft, path) || fail(&job->http, "%s: %m", path);
    job->fd = draft.fd;
    whole = whole && run_pieces(job) && carry_on(&job->http) &&
            (draft_commit(&draft) || fail(&job->http, "%s: %m", path));
    draft_close(&draft);
    return whole;
}

/* As with cp, a FIFO waits for its reader. */
static bool write_in_place(Job *job, const char *path) {
    job->fd = open(path, O_WRONLY | O_TRUNC | O_NOCTTY);
    if (job->fd < 0) {
        return carry_on(&job->http) && fail(&job->http, "%s: %m", path);
    }
    job->is_in_order = isatty(job->fd) || lseek(job->fd, 0, SEEK_CUR) < 0;
    return run_pieces(job) && (fsync(job->fd) == 0 || errno == EINVAL || errno == EROFS ||
                               fail(&job->http, "%s: %m", path));
}

/* Such as /dev/stdout. Whoever opened that file would not see one that replaced it. */
static bool names_descriptor(const char *path) {
    return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0 ||
           strncmp(path, "/proc/", 6) == 0;
}

static bool is_standard_output(const struct stat *file) {
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file->st_dev &&
           output.st_ino == file->st_ino;
}

bool download(Job *job, const char *given) {
    static Object object;
    char path[PATH_MAX], resolved[PATH_MAX];
    job->move = get_piece;
    job->context = &object;
    if (!probe(job, &object) || !name_file(job, given, path)) {
        return false;
    }
    plan_pieces(job, RC_OP_GET);

    struct stat status;
    if (stat(path, &status) != 0) {
        if (errno != ENOENT) {
            return fail(&job->http, "%s: %m", path);
        }
        return lstat(path, &status) != 0 ? replace_file(job, path)
                                         : fail(&job->http, "%s is a link to nothing", path);
    }
    job->fills_standard_output = is_standard_output(&status) && strcmp(path, "/dev/null") != 0;
    if (!S_ISREG(status.st_mode) || job->fills_standard_output || names_descriptor(path)) {
        return write_in_place(job, path);
    }
    if (access(path, W_OK) != 0 || !realpath(path, resolved)) {
        return fail(&job->http, "%s: %m", path);
    }
    return replace_file(job, resolved);
}
