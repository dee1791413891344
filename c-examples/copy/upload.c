/* A file to an object: one PUT, or a multipart upload. */
#include "job.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char text[128];
} Etag;

/* The file as it was when the upload began. */
static struct stat source;

static bool is_unchanged(Job *job, Http *http) {
    struct stat now;
    return (fstat(job->fd, &now) == 0 && now.st_size == source.st_size &&
            memcmp(&now.st_mtim, &source.st_mtim, sizeof now.st_mtim) == 0 &&
            memcmp(&now.st_ctim, &source.st_ctim, sizeof now.st_ctim) == 0) ||
           fail(http, "the file changed while it was being copied");
}

static bool read_range(Job *job, Worker *worker, uint64_t offset, uint64_t size) {
    for (uint64_t done = 0; done < size;) {
        ssize_t got = pread(job->fd, worker->buffer + done, size - done, offset + done);
        if (got < 0) {
            return fail(&worker->http, "cannot read the file: %m");
        }
        if (got == 0) {
            return fail(&worker->http, "the file changed while it was being copied");
        }
        done += got;
    }
    return is_unchanged(job, &worker->http);
}

/* The job's context is an etag for each part, or NULL if the object goes whole. */
static bool put_piece(Job *job, Worker *worker, uint64_t index, uint64_t offset, uint64_t size) {
    Etag *etags = job->context;
    Piece piece = {.op = RC_OP_PUT, .is_part = etags != NULL, .size = size};
    rc_wire_target target = job->url.target;
    if (etags) {
        target.part_number = index + 1;
    }
    bool moved = ok(&worker->http, rc_wire_write_target(&target, &piece.target)) &&
                 read_range(job, worker, offset, size) && move_piece(job, worker, &piece);
    if (moved && etags) {
        strcpy(etags[index].text, piece.etag);
    }
    return moved;
}

/* Sends a request about the upload itself, with the query "?name=value". */
static bool manage(Job *job, const char *method, const char *name, const char *value,
                   const char *body) {
    rc_wire_target object = job->url.target;
    object.upload_id[0] = 0;
    rc_wire_target_text path;
    if (!ok(&job->http, rc_wire_write_target(&object, &path))) {
        return false;
    }
    char target[6000], *escaped = curl_easy_escape(job->http.curl, value, 0);
    if (!escaped) {
        return fail(&job->http, "out of memory");
    }
    snprintf(target, sizeof target, "%s?%s=%s", path.text, name, escaped);
    curl_free(escaped);
    job->http.is_patient = true;
    bool sent = http_send(&job->http, method, target, body, body ? strlen(body) : 0);
    job->http.is_patient = false;
    return sent;
}

static bool complete(Job *job, const Etag *etags) {
    char *xml = NULL;
    size_t length;
    FILE *out = open_memstream(&xml, &length);
    if (!out) {
        return fail(&job->http, "out of memory");
    }
    fputs("<CompleteMultipartUpload>", out);
    for (uint64_t index = 0; index < count_pieces(job); index++) {
        fprintf(out, "<Part><PartNumber>%" PRIu64 "</PartNumber><ETag>%s</ETag></Part>", index + 1,
                etags[index].text);
    }
    fputs("</CompleteMultipartUpload>", out);
    bool completed = fclose(out) == 0
                         ? manage(job, "POST", "uploadId", job->url.target.upload_id, xml)
                         : fail(&job->http, "out of memory");
    free(xml);
    return completed;
}

static bool upload_parts(Job *job) {
    static Etag etags[MAX_PARTS];
    job->context = etags;
    char *id = job->url.target.upload_id;
    if (!manage(job, "POST", "uploads", "", "")) {
        return false;
    }
    if (!http_element(&job->http, "UploadId", id, sizeof job->url.target.upload_id)) {
        return fail(&job->http, "the server's reply names no UploadId");
    }
    if (run_pieces(job) && is_unchanged(job, &job->http) && carry_on(&job->http) &&
        complete(job, etags)) {
        return true;
    }

    char cause[sizeof job->http.error];
    strcpy(cause, job->http.error);
    manage(job, "DELETE", "uploadId", id, NULL);
    return fail(&job->http, "%s", cause);
}

static bool upload_pieces(Job *job) {
    job->context = NULL;
    job->url.target.upload_id[0] = 0;
    plan_pieces(job, RC_OP_PUT);
    return count_pieces(job) > 1 ? upload_parts(job) : run_pieces(job);
}

/* As with cp, a destination that is a bucket or ends in a slash takes the file's name. */
static bool name_object(Job *job, const char *path) {
    char *key = job->url.target.key;
    size_t length = strlen(key);
    if (length > 0 && key[length - 1] != '/') {
        return true;
    }
    size_t room = sizeof job->url.target.key - length;
    return (size_t)snprintf(key + length, room, "%s", basename(path)) < room ||
           fail(&job->http, "with the file's name, the key is over 1024 bytes");
}

bool upload(Job *job, const char *path) {
    job->fd = open(path, O_RDONLY | O_NONBLOCK);
    if (job->fd < 0 || fstat(job->fd, &source) != 0) {
        return fail(&job->http, "%s: %m", path);
    }
    if (!S_ISREG(source.st_mode)) {
        return fail(&job->http, "%s is not a regular file", path);
    }
    /* Those in /proc say that they are empty. */
    if (source.st_size == 0 && read(job->fd, &(char){0}, 1) != 0) {
        return fail(&job->http, "the size of %s is not known; copy it to a file first", path);
    }
    job->size = source.st_size;
    job->move = put_piece;
    if (!name_object(job, path)) {
        return false;
    }
    if (upload_pieces(job)) {
        return true;
    }
    if (job->piece_bytes >= MIN_PART_BYTES || !strstr(job->http.error, "EntityTooSmall")) {
        return false;
    }
    fall_back(job, "the server wants larger parts than `ulimit -l` allows");
    return upload_pieces(job);
}
