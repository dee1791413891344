/* A GET that is streamed through a small buffer, with both ends on this thread. */
#include "soak.h"

#define STRIPE (16 * KIB)

/* READY is under way. It ends by itself if a window fails, since the session has then ended. */
static void write_stripes(rc_server *server, rc_str_in id, struct object object) {
    rc_staging_lease lease;
    int status = rc_borrow_staging(server, id, &lease);
    if (status != RC_OK) {
        CHECK(is_cancelled(status));
        return;
    }
    for (size_t offset = 0; offset < object.size && status == RC_OK; offset += STRIPE) {
        size_t left = object.size - offset, len = left < STRIPE ? left : STRIPE;
        /* An object's bytes from an offset on are those of its key plus the offset. */
        fill_lease(lease, object.key + offset);
        status = rc_session_write(server, id, &(rc_window){offset, len, .staged = lease.buf}, 1);
        CHECK(status == RC_OK || is_cancelled(status));
    }
    OK(rc_finish_staging(server, lease, 1, object.size, NO_TEXT, NO_TEXT));
}

int stream_object(rc_server *server, rc_queue *queue, struct client *client, struct object object) {
    rc_prepare_opts opts = {.struct_size = sizeof opts, .flags = RC_PREPARE_STREAM};
    opts.stream_buffer = object.size < STRIPE ? object.size : STRIPE;
    rc_prepare_req request;
    rc_prepare_resp prepared;
    rc_ready_req ready;
    rc_client_transfer *transfer = begin_transfer(client, object, &request);
    int status = rc_prepare_ex(server, &request, &opts, &prepared);
    if (status == RC_OK && (status = rc_finish_prepare(server, id_of(&prepared), 1)) == RC_OK) {
        OK(rc_client_connect(transfer, &prepared, &ready));
        ready.principal = request.principal;
        status = rc_ready_start(server, &ready, queue, 0);
    }
    if (status == RC_OK) {
        write_stripes(server, id_of(&prepared), object);
        rc_event event = wait_for_event(queue);
        if ((status = event.status) == RC_OK) {
            status = store_and_finish(server, id_of(&prepared), object);
            finish_transfer(client, object, transfer, event.detail.ready);
        }
    }
    rc_client_transfer_destroy(transfer);
    return status;
}
