/* Writes, reads and messages on a link. */
#include "link.h"

static void check_bytes(struct slot *slot, const rc_event *event) {
    if (completed(slot->side, event)) {
        EXPECT(event->detail.completion->len, slot->size);
        CHECK(is_object(slot->bytes, slot->size, slot->key));
        slot->side->checked++;
    }
}

static void note_written(struct slot *slot, const rc_event *event) {
    check_bytes(slot, event);
    slot->written_key = slot->key;
    slot->written_size = event->status == RC_OK ? slot->size : 0;
}

/* Reads back what was last written from this slot, or else writes. */
void start_write_or_read(struct slot *slot) {
    struct side *side = slot->side;
    bool reading = slot->written_size > 0 && !one_in(&side->dice, 3);
    bool by_block = !reading && one_in(&side->dice, 4);
    if (reading) {
        slot->key = slot->written_key;
        memset(slot->bytes, 0, slot->size = slot->written_size);
    } else {
        write_object(slot->bytes, slot->size = by_block ? BLOCK_BYTES : slot->size, slot->key);
    }
    size_t cut = roll(&side->dice, slot->size);
    rc_range pieces[] = {{side->region, slot->offset, cut},
                         {side->region, slot->offset + cut, slot->size - cut}};
    rc_transfer transfer = {pieces, 2, side->window, WINDOW_OFFSET + slot->offset};
    rc_transfer_opts opts = {sizeof opts, roll_timeout(side), !reading && cut % 2, SPURNED};
    uint32_t from = slot->offset / BLOCK_BYTES, to = from + WINDOW_OFFSET / BLOCK_BYTES;
    uint64_t tag = occupy(slot, reading ? check_bytes : note_written);
    started(slot, by_block ? rc_blocks_copy_peer(side->link, side->layout, &from, side->peer_layout,
                                                 &to, 1, NULL, tag)
                           : (reading ? rc_link_read : rc_link_write)(side->link, &transfer, 1,
                                                                      &opts, tag));
}

static rc_buffer buffer_of(struct slot *slot) {
    if (one_in(&slot->side->dice, 2)) {
        return (rc_buffer){.start = slot->bytes, .len = slot->size};
    }
    return (rc_buffer){.len = slot->size, .region = slot->side->region, .offset = slot->offset};
}

/* An end that has no free slot drops a request, even on a calm link. */
static void check_sent(struct slot *slot, const rc_event *event) {
    const rc_completion *completion = event->detail.completion;
    if (completion->operation == RC_OPERATION_SEND) {
        completed(slot->side, event);
    } else if (event->status == RC_OK) {
        CHECK(memcmp(completion->reply->header.start, &slot->key, sizeof slot->key) == 0);
        take_message(slot->side, completion->reply);
    } else {
        CHECK(completion->operation == RC_OPERATION_REQUEST && !completion->reply);
    }
}

/* The header is the data's key. */
static void send_or_reply(struct slot *slot, rc_message *request) {
    struct side *side = slot->side;
    rc_buffer data = buffer_of(slot);
    rc_outgoing message = {sizeof message, .header = {&slot->key, sizeof slot->key}, .data = &data,
                           .data_count = 1, .timeout_ms = roll_timeout(side)};
    message.id = (uint16_t)roll(&side->dice, 3);
    message.mode = (uint8_t)roll(&side->dice, 3);
    message.wants_reply = !request && one_in(&side->dice, 2);
    write_object(slot->bytes, slot->size, slot->key);
    uint64_t tag = occupy(slot, check_sent);
    if (!request) {
        started(slot, rc_link_send(side->link, &message, tag));
    } else if (started(slot, rc_message_reply(request, &message, tag))) {
        EXPECT(rc_message_reply(request, &message, tag), RC_E_DOUBLE);
    }
}

void start_message(struct slot *slot) { send_or_reply(slot, NULL); }

/* It is no operation, so it leaves the slot free. */
void tell_peer(struct slot *slot) {
    struct side *side = slot->side;
    uint64_t key = slot->key | SPURNED;
    uint16_t id = (uint16_t)roll(&side->dice, 3);
    succeeded(side, rc_link_tell(side->link, id, (rc_bytes){&key, sizeof key}));
}

static void receive(struct slot *slot, rc_message *message) {
    rc_buffer into = buffer_of(slot), too_short = into;
    too_short.len--;
    memset(slot->bytes, 0, slot->size);
    uint64_t tag = occupy(slot, check_bytes);
    EXPECT(rc_message_receive(message, &too_short, too_short.len > 0, 0, tag), RC_E_SHORT);
    if (started(slot, rc_message_receive(message, &into, 1, roll_timeout(slot->side), tag))) {
        EXPECT(rc_message_receive(message, &into, 1, 0, tag), RC_E_DOUBLE);
    }
}

void take_message(struct side *side, const rc_message_info *info) {
    uint64_t key;
    EXPECT(info->header.len, sizeof key);
    memcpy(&key, info->header.start, sizeof key);
    CHECK(!info->data || is_object(info->data, info->len, key));
    struct slot *slot;
    if (!(key & SPURNED) && (slot = free_slot(side))) {
        slot->key = key;
        slot->size = info->len;
        receive(slot, info->message);
    }
    if (!(key & SPURNED) && info->wants_reply && (slot = free_slot(side))) {
        slot->key = key;
        slot->size = roll_size(&side->dice, SLOT_BYTES);
        send_or_reply(slot, info->message);
    }
    rc_message_destroy(info->message);
}
