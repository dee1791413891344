/* An object to a file, which gets its name only when it is whole. */
#include "job.h"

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

static bool get_piece(Job *job, Lane *lane, uint64_t index, uint64_t offset, uint64_t size) {
    (void)index;
    const Object *object = job->context;
    Piece piece = {.op = RC_OP_GET, .target = object->target, .offset = offset, .size = size};
    if (!move_piece(job, lane, &piece)) {
        return false;
    }
    if (differ(piece.etag, object->etag)) {
        return fail(&lane->http, "the object changed while it was being copied");
    }
    for (uint64_t done = 0; done < size;) {
        ssize_t written = pwrite(job->fd, lane->buffer + done, size - done, offset + done);
        if (written <= 0) {
            return fail(&lane->http, "cannot write the file: %m");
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

/* As with cp, a folder takes the key's last name, and a link is followed. */
static bool name_file(Job *job, const char *given, char path[PATH_MAX]) {
    struct stat status;
    char named[PATH_MAX];
    bool is_folder = stat(given, &status) == 0 && S_ISDIR(status.st_mode);
    int length = snprintf(named, sizeof named, "%s%s%s", given, is_folder ? "/" : "",
                          is_folder ? basename(job->url.target.key) : "");
    if (length >= PATH_MAX) {
        return fail(&job->http, "the file's name is too long");
    }
    if (!realpath(named, path)) {
        strcpy(path, named);
    }
    return *basename(path) || fail(&job->http, "\"%s\" is not a file or an existing folder", given);
}

static bool replace_file(Job *job, const char *path, mode_t mode) {
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%.*s.rcgate-copy-XXXXXX", (int)(basename(path) - path), path);
    job->fd = mkstemp(draft);
    if (job->fd < 0) {
        return fail(&job->http, "%s: %m", path);
    }
    fchmod(job->fd, mode);
    bool whole = run_pieces(job) && ((close(job->fd) == 0 && rename(draft, path) == 0) ||
                                     fail(&job->http, "%s: %m", path));
    if (!whole) {
        unlink(draft);
    }
    return whole;
}

bool download(Job *job, const char *given) {
    static Object object;
    char path[PATH_MAX];
    job->move = get_piece;
    job->context = &object;
    if (!probe(job, &object) || !name_file(job, given, path)) {
        return false;
    }

    struct stat status;
    if (stat(path, &status) != 0) {
        mode_t mask = umask(0);
        umask(mask);
        return replace_file(job, path, 0666 & ~mask);
    }
    if (S_ISREG(status.st_mode)) {
        return replace_file(job, path, status.st_mode & 0777);
    }
    /* A device, such as /dev/null, is written in place. */
    job->fd = open(path, O_WRONLY | O_NONBLOCK);
    if (job->fd < 0) {
        return fail(&job->http, "%s: %m", path);
    }
    if (lseek(job->fd, 0, SEEK_SET) < 0) {
        return fail(&job->http, "%s is not a seekable file", given);
    }
    return run_pieces(job);
}
