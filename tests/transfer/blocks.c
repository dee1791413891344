/* The C API of blocks: what each struct carries, what is refused, and who frees what. */
#include "links.h"

enum { LAYER = 100, LAYERS = 4, BLOCK = LAYER * LAYERS, BLOCKS = 8, FORMAT = 16 };

static struct link_end worker, gateway;
static rc_block_server *server;
static rc_layout *layout;
static const rc_principal_id alice = {{1, 2, 3}};
static const rc_bytes keys[] = {{"a", 1}, {"b\0c", 3}};
static const uint32_t ids[] = {5, 2};

static rc_layout *describe(struct link_end *end, uint64_t offset, uint64_t format) {
    rc_layout_shape shape = {.struct_size = sizeof shape, .blocks = BLOCKS, .layers = LAYERS};
    shape.layer_bytes = LAYER;
    shape.format = format;
    rc_layout *made;
    OK(rc_layout_create(&shape, &(rc_range){end->region, offset, BLOCKS * BLOCK}, 1, &made));
    return made;
}

static const rc_batch_info *next_batch(uint32_t verb) {
    const rc_batch_info *batch =
        expect_event(&gateway, RC_EVENT_BATCH, FAR_TAG, RC_OK).detail.batch;
    CHECK(batch->verb == verb && batch->count == 2 && !memcmp(&batch->principal, &alice, 32));
    CHECK(batch->keys[1].len == 3 && memcmp(batch->keys[1].start, "b\0c", 3) == 0);
    return batch;
}

static void expect_results(uint32_t verb, int status, rc_key_result first, uint32_t second) {
    const rc_blocks_result *result =
        expect_event(&worker, RC_EVENT_BLOCKS_DONE, 1, status).detail.blocks;
    CHECK(result->verb == verb && result->count == 2);
    CHECK(result->keys[0].verdict == first.verdict && result->keys[0].size == first.size);
    EXPECT(result->keys[1].verdict, second);
}

static void some_layers_are_put_and_got_through_staging(void) {
    rc_blocks_opts opts = {.struct_size = sizeof opts, .first_layer = 1, .layer_count = 2};
    char *block = worker.memory + 5 * BLOCK;
    void *bytes;
    uint64_t staged;
    memset(block + LAYER, 'x', 2 * LAYER);
    OK(rc_blocks_put(worker.link, keys, layout, ids, 2, &opts, 1));
    const rc_batch_info *batch = next_batch(RC_BLOCKS_PUT);
    CHECK(batch->block_bytes == BLOCK && batch->offset == LAYER && batch->len == 2 * LAYER);
    CHECK(batch->layer_bytes == LAYER && batch->format == FORMAT);
    EXPECT(rc_batch_staging(batch->batch, 0, &bytes), RC_E_STATE);
    OK(rc_block_server_set_limit(server, alice, &(uint64_t){0}));
    REFUSED(rc_batch_fetch(batch->batch, &(rc_fetch){0}, 1, 2), RC_E_LIMIT, "max_user_staging");
    OK(rc_block_server_set_limit(server, alice, NULL));
    OK(rc_batch_fetch(batch->batch, &(rc_fetch){0}, 1, 2));
    completed(&gateway, 2, RC_OPERATION_FETCH);
    OK(rc_batch_staging(batch->batch, 0, &bytes));
    CHECK(memcmp(bytes, block + LAYER, 2 * LAYER) == 0);
    OK(rc_block_server_staged_bytes(server, &staged));
    EXPECT(staged, sysconf(_SC_PAGESIZE));
    rc_answer answers[] = {{.index = 0, .verdict = RC_KEY_DONE}, {.index = 1, .verdict = 4}};
    REFUSED(rc_batch_answer(batch->batch, answers, 2, 3), RC_E_ARG, "verdict 4");
    answers[1].verdict = RC_KEY_DENIED;
    OK(rc_batch_answer(batch->batch, answers, 2, 3));
    completed(&gateway, 3, RC_OPERATION_ANSWER);
    rc_batch_destroy(batch->batch);
    expect_results(RC_BLOCKS_PUT, RC_OK, (rc_key_result){RC_KEY_DONE, 2 * LAYER}, RC_KEY_DENIED);

    OK(rc_blocks_get(worker.link, keys, layout, ids, 2, &opts, 1));
    batch = next_batch(RC_BLOCKS_GET);
    OK(rc_batch_staging(batch->batch, 0, &bytes));
    memset(bytes, 'y', answers[0].size = LAYER);
    OK(rc_batch_answer(batch->batch, answers, 1, 3));
    rc_batch_destroy(batch->batch);
    completed(&gateway, 3, RC_OPERATION_ANSWER);
    expect_results(RC_BLOCKS_GET, RC_OK, (rc_key_result){RC_KEY_DONE, LAYER}, RC_KEY_FAILED);
    CHECK(block[LAYER - 1] == 0 && block[2 * LAYER - 1] == 'y' && block[2 * LAYER] == 'x');
}

static void bad_batches_are_refused_and_a_cancel_ends_one(void) {
    REFUSED(rc_blocks_has(worker.link, keys, RC_MAX_KEYS + 1, NULL, 1), RC_E_LIMIT, "16384");
    REFUSED(rc_blocks_has(worker.link, &(rc_bytes){NULL, 1}, 1, NULL, 1), RC_E_ARG, "null");
    REFUSED(rc_blocks_get(worker.link, keys, NULL, ids, 2, NULL, 1), RC_E_ARG, "null");
    REFUSED(rc_blocks_get(worker.link, keys, layout, NULL, 2, NULL, 1), RC_E_ARG, "null");
    OK(rc_blocks_has(worker.link, keys, 2, NULL, 1));
    const rc_batch_info *batch = next_batch(RC_BLOCKS_HAS);
    OK(rc_batch_answer(batch->batch, &(rc_answer){.index = 1, .verdict = RC_KEY_MISSING}, 1, 2));
    completed(&gateway, 2, RC_OPERATION_ANSWER);
    OK(rc_link_cancel(worker.link, 1));
    expect_results(RC_BLOCKS_HAS, RC_E_STALE, (rc_key_result){RC_KEY_FAILED, 0}, RC_KEY_MISSING);
    rc_batch_destroy(batch->batch);
}

static void metadata_crosses_as_bytes_and_blocks_are_copied_by_id(void) {
    char metadata[200];
    size_t len;
    rc_layout *imported, *host = describe(&gateway, 0, FORMAT);
    rc_layout *disk = describe(&gateway, 10000, FORMAT), *other = describe(&gateway, 0, FORMAT + 1);
    OK(rc_layout_export(layout, worker.link, NULL, 0, &len));
    EXPECT(rc_layout_export(layout, worker.link, metadata, len - 1, &len), RC_E_SHORT);
    OK(rc_layout_export(layout, worker.link, metadata, sizeof metadata, &len));
    REFUSED(rc_layout_import((rc_bytes){metadata, len}, other, &imported), RC_E_ARG, "format");
    OK(rc_layout_import((rc_bytes){metadata, len}, host, &imported));
    rc_layout_shape shape = {.struct_size = sizeof shape};
    OK(rc_layout_get_shape(imported, &shape));
    CHECK(shape.blocks == BLOCKS && shape.layers == LAYERS && shape.layer_bytes == LAYER);

    memset(worker.memory + 2 * BLOCK, 'z', BLOCK);
    OK(rc_blocks_copy_peer(gateway.link, imported, ids, host, (uint32_t[]){0, 1}, 2, NULL, 1));
    EXPECT(completed(&gateway, 1, RC_OPERATION_READ).len, 2 * BLOCK);
    OK(rc_blocks_copy(gateway.device, gateway.queue, host, (uint32_t[]){1}, disk, ids, 1, NULL, 2));
    rc_layout_destroy(host);
    EXPECT(completed(&gateway, 2, RC_OPERATION_COPY).len, BLOCK);
    CHECK(memcmp(gateway.memory + 10000 + 5 * BLOCK, worker.memory + 2 * BLOCK, BLOCK) == 0);
    EXPECT(rc_region_destroy(gateway.region), RC_E_STATE);
    rc_layout_destroy(imported);
    rc_layout_destroy(disk);
    rc_layout_destroy(other);
}

static void a_shard_is_copied_out_of_whole_layers(void) {
    rc_layout_shape shape = {.struct_size = sizeof shape, .blocks = 2, .layer_bytes = 4, .rows = 2};
    rc_layout *whole, *half;
    OK(rc_layout_create(&shape, &(rc_range){gateway.region, 0, 8}, 1, &whole));
    shape.layer_bytes = shape.shards = shape.shard = 2;
    shape.block_stride = 3;
    rc_range room = {gateway.region, 8, 5};
    REFUSED(rc_layout_create(&shape, &room, 1, &half), RC_E_ARG, "shard is 2");
    shape.shard = 1;
    OK(rc_layout_create(&shape, &room, 1, &half));
    rc_layout_shape got = {.struct_size = sizeof got};
    OK(rc_layout_get_shape(half, &got));
    CHECK(got.block_stride == 3 && got.rows == 2 && got.shards == 2 && got.shard == 1);
    const uint32_t both[] = {0, 1};
    memcpy(gateway.memory, "abcdefgh.....", 13);
    OK(rc_blocks_copy(gateway.device, gateway.queue, whole, both, half, both, 2, NULL, 2));
    EXPECT(completed(&gateway, 2, RC_OPERATION_COPY).len, 4);
    CHECK(memcmp(gateway.memory + 8, "bd.fh", 5) == 0);
    rc_layout_destroy(whole);
    rc_layout_destroy(half);
}

int main(void) {
    worker = open_link_end(client_device());
    gateway = open_link_end(server_device());
    OK(rc_block_server_create(gateway.device, NULL, &server));
    rc_link_opts opts = {.struct_size = sizeof opts, .block_server = server, .principal = alice};
    join(&worker, &gateway, &opts);
    layout = describe(&worker, 0, FORMAT);
    OK(rc_layout_expose(layout, worker.link, RC_ACCESS_READ | RC_ACCESS_WRITE));

    some_layers_are_put_and_got_through_staging();
    rc_block_server_destroy(server);
    bad_batches_are_refused_and_a_cancel_ends_one();
    metadata_crosses_as_bytes_and_blocks_are_copied_by_id();
    a_shard_is_copied_out_of_whole_layers();

    OK(rc_layout_revoke(layout, worker.link));
    rc_layout_destroy(layout);
    close_link_end(&worker);
    close_link_end(&gateway);
}
