/* One end of a link, with a thread and a queue of its own. Both ends do the same things. */
#pragma once
#include "world.h"

/* An operation has a slot of memory to itself, and one of the same place in the peer's window. */
#define SLOTS 6
#define BLOCKS_A_SLOT 4
#define BLOCK_BYTES (12 * KIB)
#define SLOT_BYTES (BLOCKS_A_SLOT * BLOCK_BYTES)
#define WINDOW_OFFSET (SLOTS * SLOT_BYTES)
/* An end drops a message, or fails a block, whose key has this bit. */
#define SPURNED 16

struct slot {
    /* 0 if the slot is free. */
    uint64_t tag;
    /* Checks the operation's one event. */
    void (*on_done)(struct slot *, const rc_event *);
    struct side *side;
    uint8_t *bytes;
    uint64_t offset, key;
    size_t size;
    /* What the peer's window is known to hold, if `written_size` is not 0. */
    uint64_t written_key;
    size_t written_size;
    const rc_batch_info *batch;
};

struct side {
    uint64_t dice, tags;
    /* On a rough link operations are cancelled and run out of time, and the link is cut. */
    bool rough, closed;
    struct side *peer;
    rc_device *device;
    rc_queue *queue;
    rc_link *link;
    /* If memory is exposed to a group, and not to the link itself. */
    rc_link_group *group;
    rc_block_server *block_server;
    uint8_t *bytes;
    rc_region *region;
    rc_layout *layout, *peer_layout;
    rc_remote *window;
    struct slot slots[SLOTS];
    atomic_bool is_done;
    unsigned checked;
};

/* Gives NULL if all are in use. */
struct slot *free_slot(struct side *side);
/* Gives the slot to an operation, and the tag to start it with. */
uint64_t occupy(struct slot *slot, void (*on_done)(struct slot *, const rc_event *));
/* Takes the status of starting it, and frees the slot after a refusal. */
bool started(struct slot *slot, int status);
/* Whether the status is RC_OK, which on a calm link it must be. */
bool succeeded(struct side *side, int status);
/* The same for an event. */
bool completed(struct side *side, const rc_event *event);
uint64_t roll_timeout(struct side *side);

void start_write_or_read(struct slot *slot);
void start_message(struct slot *slot);
void tell_peer(struct slot *slot);
void take_message(struct side *side, const rc_message_info *info);
void start_blocks(struct slot *slot);
void take_batch(struct side *side, const rc_batch_info *info);
