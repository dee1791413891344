/* An in-memory block store, and a worker that offloads a KV cache to it, checks which blocks are
 * there, and loads them back. They are two threads here, and could be two hosts.
 *
 *   example-block-store [DEVICE]      "soft" by default
 */
#include <stdbool.h>
#include <string.h>

#include "example.h"

enum { LAYERS = 4, LAYER_BYTES = 4096, BLOCK_BYTES = LAYERS * LAYER_BYTES, BLOCKS = 64 };

static rc_device *device;

/* ---- The store. It only ever appends, so a block that is being sent is never overwritten. ---- */

enum { CAPACITY = 256, KEY_BYTES = 32 };

static struct entry {
    rc_principal_id owner;
    char key[KEY_BYTES];
    size_t key_len;
    bool is_whole;
} entries[CAPACITY];
static char stored[CAPACITY][BLOCK_BYTES];
static size_t used;
static rc_region *store_region;

/* A put whose bytes are being fetched. Its address is the tag of the fetch. */
struct put {
    const rc_batch_info *batch;
    size_t first_entry;
};

/* The newest whole entry with this key and owner, or -1. A real store would use a hash table. */
static long find(const rc_batch_info *batch, rc_bytes key) {
    for (long at = (long)used - 1; at >= 0; at--) {
        const struct entry *entry = &entries[at];
        if (entry->is_whole && entry->key_len == key.len &&
            !memcmp(entry->key, key.start, key.len) &&
            !memcmp(&entry->owner, &batch->principal, sizeof entry->owner)) {
            return at;
        }
    }
    return -1;
}

/* Answers a has, a get, or a put that has been stored. */
static void answer(const rc_batch_info *batch) {
    static rc_answer answers[RC_MAX_KEYS];
    for (uint32_t index = 0; index < batch->count; index++) {
        long at = find(batch, batch->keys[index]);
        answers[index] = (rc_answer){.index = index, .verdict = RC_KEY_MISSING};
        if (at >= 0) {
            rc_range layers = {store_region, at * BLOCK_BYTES + batch->offset, batch->len};
            answers[index] = (rc_answer){index, RC_KEY_DONE, BLOCK_BYTES, layers};
        }
    }
    TRY(rc_batch_answer(batch->batch, answers, batch->count, 0));
    rc_batch_destroy(batch->batch);
}

static bool can_store(const rc_batch_info *batch) {
    bool fits = batch->len == BLOCK_BYTES && batch->count <= CAPACITY - used;
    for (size_t index = 0; index < batch->count; index++) {
        fits &= batch->keys[index].len <= KEY_BYTES;
    }
    return fits;
}

static void begin_put(const rc_batch_info *batch, struct put *put) {
    rc_fetch fetches[CAPACITY];
    *put = (struct put){batch, used};
    for (uint32_t index = 0; index < batch->count; index++, used++) {
        rc_bytes key = batch->keys[index];
        entries[used] = (struct entry){.owner = batch->principal, .key_len = key.len};
        memcpy(entries[used].key, key.start, key.len);
        fetches[index] = (rc_fetch){index, {store_region, used * BLOCK_BYTES, BLOCK_BYTES}};
    }
    TRY(rc_batch_fetch(batch->batch, fetches, batch->count, (uintptr_t)put));
}

static void finish_put(struct put *put) {
    for (size_t index = 0; index < put->batch->count; index++) {
        entries[put->first_entry + index].is_whole = true;
    }
    answer(put->batch);
    free(put);
}

static void take_batch(const rc_batch_info *batch) {
    struct put *put;
    if (batch->verb == RC_BLOCKS_HAS ||
        (batch->verb == RC_BLOCKS_GET && batch->block_bytes == BLOCK_BYTES)) {
        answer(batch);
    } else if (batch->verb == RC_BLOCKS_PUT && can_store(batch) && (put = malloc(sizeof *put))) {
        begin_put(batch, put);
    } else {
        rc_batch_destroy(batch->batch); /* Every key fails. */
    }
}

static void *be_the_store(void *queue) {
    /* A real store would judge the applicant's credentials, and derive the principal from them. */
    rc_link_opts opts = {.struct_size = sizeof opts, .principal = {{1}}};
    rc_applicant *applicant = await(queue, RC_EVENT_APPLICANT).detail.applicant->applicant;
    rc_link *link;
    TRY(rc_region_create(device, stored, sizeof stored, 0, &store_region));
    TRY(rc_block_server_create(device, NULL, &opts.block_server));
    TRY(rc_applicant_accept(applicant, queue, &opts, 0, &link));
    rc_applicant_destroy(applicant);

    for (rc_event event; (event = next_event(queue)).kind != RC_EVENT_LINK_CLOSED;) {
        if (event.kind == RC_EVENT_BATCH) {
            take_batch(event.detail.batch);
        } else if (event.kind == RC_EVENT_COMPLETED &&
                   event.detail.completion->operation == RC_OPERATION_FETCH) {
            finish_put((struct put *)(uintptr_t)event.tag);
        }
    }
    rc_link_destroy(link);
    rc_block_server_destroy(opts.block_server);
    TRY(rc_region_destroy(store_region));
    return NULL;
}

/* ---- The worker. Its cache has one plane of memory for each layer, as an engine's does. ---- */

static char cache[LAYERS][BLOCKS][LAYER_BYTES], original[LAYERS][BLOCKS][LAYER_BYTES];

static size_t count_done(rc_queue *queue) {
    const rc_blocks_result *result = await(queue, RC_EVENT_BLOCKS_DONE).detail.blocks;
    size_t done = 0;
    while (done < result->count && result->keys[done].verdict == RC_KEY_DONE) {
        done++;
    }
    return done;
}

static rc_layout *describe(rc_region *region) {
    rc_layout_shape shape = {.struct_size = sizeof shape,
                             .blocks = BLOCKS,
                             .layers = LAYERS,
                             .layer_bytes = LAYER_BYTES};
    rc_range planes[LAYERS];
    rc_layout *layout;
    for (int layer = 0; layer < LAYERS; layer++) {
        planes[layer] = (rc_range){region, layer * sizeof *cache, sizeof *cache};
    }
    TRY(rc_layout_create(&shape, planes, LAYERS, &layout));
    return layout;
}

static void be_the_worker(rc_queue *queue, const char *address) {
    enum { OFFLOADED = 48 };
    char names[BLOCKS][KEY_BYTES];
    rc_bytes keys[BLOCKS];
    uint32_t ids[BLOCKS];
    for (uint32_t block = 0; block < BLOCKS; block++) {
        keys[block] = (rc_bytes){names[block], sprintf(names[block], "prompt-1/%u", block)};
        ids[block] = block;
        for (int layer = 0; layer < LAYERS && block < OFFLOADED; layer++) {
            memset(original[layer][block], 1 + block * LAYERS + layer, LAYER_BYTES);
        }
    }
    memcpy(cache, original, sizeof cache);

    rc_link_opts opts = {.struct_size = sizeof opts, .flags = RC_LINK_EXPOSES};
    rc_link *link;
    rc_region *region;
    TRY(rc_region_create(device, cache, sizeof cache, 0, &region));
    rc_layout *layout = describe(region);
    TRY(rc_link_create(device, queue, address, &opts, 0, &link));
    await(queue, RC_EVENT_LINK_OPENED);
    TRY(rc_layout_expose(layout, link, RC_ACCESS_READ | RC_ACCESS_WRITE));

    TRY(rc_blocks_put(link, keys, layout, ids, OFFLOADED, NULL, 0));
    printf("offloaded %zu blocks\n", count_done(queue));
    memset(cache, 0, sizeof cache);

    TRY(rc_blocks_has(link, keys, BLOCKS, NULL, 0));
    size_t prefix = count_done(queue);
    printf("the store has the first %zu of %d\n", prefix, BLOCKS);

    TRY(rc_blocks_get(link, keys, layout, ids, prefix, NULL, 0));
    printf("loaded %zu blocks\n", count_done(queue));
    if (memcmp(cache, original, sizeof cache) != 0) {
        fail("the cache", "it came back wrong");
    }

    TRY(rc_link_close(link, 0));
    await(queue, RC_EVENT_LINK_CLOSED);
    rc_link_destroy(link);
    rc_layout_destroy(layout);
    TRY(rc_region_destroy(region));
}

int main(int argc, char **argv) {
    device = open_device(argc, argv);
    run_pair(device, be_the_store, be_the_worker);
    rc_device_destroy(device);
}
