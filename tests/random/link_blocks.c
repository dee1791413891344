/* Has, get and put on a link, as the worker and as the gateway. A block's key is its object's. */
#include "link.h"

static uint64_t key_at(uint64_t first_key, size_t index) { return first_key + index * SPURNED; }

static size_t keys_in(const struct slot *slot) { return 1 + slot->size % BLOCKS_A_SLOT; }

/* A gateway that has no free slot drops a batch, so any key may fail. */
static void check_results(struct slot *slot, const rc_event *event) {
    const rc_blocks_result *result = event->detail.blocks;
    completed(slot->side, event);
    EXPECT(result->count, keys_in(slot));
    for (size_t index = 0; index < result->count; index++) {
        uint64_t key = key_at(slot->key, index);
        uint32_t verdict = result->keys[index].verdict;
        CHECK(verdict == RC_KEY_FAILED || verdict == (key & SPURNED ? RC_KEY_DENIED : RC_KEY_DONE));
        if (verdict == RC_KEY_DONE && result->verb != RC_BLOCKS_HAS) {
            CHECK(is_object(slot->bytes + index * BLOCK_BYTES, BLOCK_BYTES, key));
            slot->side->checked++;
        }
    }
}

static void check_copy(struct slot *slot, const rc_event *event) {
    OK(event->status);
    CHECK(is_object(slot->bytes + BLOCK_BYTES, BLOCK_BYTES, slot->key));
}

void start_blocks(struct slot *slot) {
    struct side *side = slot->side;
    uint64_t verb = roll(&side->dice, 4), values[BLOCKS_A_SLOT];
    rc_bytes keys[BLOCKS_A_SLOT];
    uint32_t ids[BLOCKS_A_SLOT];
    for (size_t index = 0; index < BLOCKS_A_SLOT; index++) {
        values[index] = key_at(slot->key, index);
        keys[index] = (rc_bytes){&values[index], sizeof *values};
        ids[index] = (uint32_t)(slot->offset / BLOCK_BYTES + index);
        write_object(slot->bytes + index * BLOCK_BYTES, BLOCK_BYTES,
                     verb == RC_BLOCKS_GET ? 0 : values[index]);
    }
    rc_blocks_opts opts = {sizeof opts, .timeout_ms = roll_timeout(side)};
    uint64_t tag = occupy(slot, verb ? check_results : check_copy);
    if (verb == 0) {
        OK(rc_blocks_copy(side->device, side->queue, side->layout, ids, side->layout, ids + 1, 1,
                          NULL, tag));
    } else if (verb == RC_BLOCKS_HAS) {
        started(slot, rc_blocks_has(side->link, keys, keys_in(slot), &opts, tag));
    } else {
        started(slot, (verb == RC_BLOCKS_GET ? rc_blocks_get : rc_blocks_put)(
                          side->link, keys, side->layout, ids, keys_in(slot), &opts, tag));
    }
}

static uint64_t key_of(const rc_batch_info *batch, size_t index) {
    uint64_t key;
    EXPECT(batch->keys[index].len, sizeof key);
    memcpy(&key, batch->keys[index].start, sizeof key);
    return key;
}

/* A key's bytes are in the slot or in staging, by a bit of the key. */
static rc_range range_of(struct slot *slot, size_t index) {
    rc_range in_slot = {slot->side->region, slot->offset + index * BLOCK_BYTES, BLOCK_BYTES};
    return key_of(slot->batch, index) & 2 * SPURNED ? in_slot : (rc_range){0};
}

static void *bytes_of(struct slot *slot, uint32_t index) {
    void *bytes = slot->bytes + index * BLOCK_BYTES;
    bool there = range_of(slot, index).region ||
                 succeeded(slot->side, rc_batch_staging(slot->batch->batch, index, &bytes));
    return there ? bytes : NULL;
}

static void check_answered(struct slot *slot, const rc_event *event) {
    completed(slot->side, event);
}

static void answer(struct slot *slot) {
    const rc_batch_info *batch = slot->batch;
    rc_answer answers[BLOCKS_A_SLOT];
    for (uint32_t index = 0; index < batch->count; index++) {
        uint64_t key = key_of(batch, index);
        void *bytes = batch->verb == RC_BLOCKS_HAS ? NULL : bytes_of(slot, index);
        answers[index] = (rc_answer){index, key & SPURNED ? RC_KEY_DENIED : RC_KEY_DONE,
                                     .size = BLOCK_BYTES};
        if (batch->verb == RC_BLOCKS_PUT) {
            CHECK(bytes && is_object(bytes, BLOCK_BYTES, key));
        } else if (bytes) {
            write_object(bytes, BLOCK_BYTES, key);
            answers[index].source = range_of(slot, index);
        } else if (batch->verb == RC_BLOCKS_GET) {
            answers[index].verdict = RC_KEY_FAILED;
        }
    }
    uint64_t tag = occupy(slot, check_answered);
    if (started(slot, rc_batch_answer(batch->batch, answers, batch->count, tag))) {
        ALLOW(rc_batch_answer(batch->batch, answers, 1, tag), RC_E_DOUBLE, RC_E_STATE);
    }
    rc_batch_destroy(batch->batch);
}

static void store(struct slot *slot, const rc_event *event) {
    if (completed(slot->side, event)) {
        answer(slot);
    } else {
        rc_batch_destroy(slot->batch->batch);
    }
}

void take_batch(struct side *side, const rc_batch_info *batch) {
    struct slot *slot = free_slot(side);
    if (!slot) {
        rc_batch_destroy(batch->batch);
        return;
    }
    slot->batch = batch;
    if (batch->verb != RC_BLOCKS_PUT) {
        answer(slot);
        return;
    }
    rc_fetch fetches[BLOCKS_A_SLOT];
    for (uint32_t index = 0; index < batch->count; index++) {
        fetches[index] = (rc_fetch){index, range_of(slot, index)};
    }
    uint64_t tag = occupy(slot, store);
    EXPECT(rc_batch_answer(batch->batch, &(rc_answer){0}, 1, tag), RC_E_STATE);
    if (!started(slot, rc_batch_fetch(batch->batch, fetches, batch->count, tag))) {
        rc_batch_destroy(batch->batch);
    }
}
