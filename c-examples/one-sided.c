/* One-sided transfers on a link. A cache exposes its memory; a worker writes a batch of pages to
 * it, has it told, and reads them back. They are two threads here, and could be two hosts.
 *
 *   example-one-sided [DEVICE]      "soft" by default
 */
#include <string.h>

#include "example.h"

enum { PAGES = 64, PAGE = 4096 };

static rc_device *device;
static char cache[PAGES][PAGE], pages[PAGES][PAGE];

static void *be_the_cache(void *queue) {
    rc_applicant *applicant = await(queue, RC_EVENT_APPLICANT).detail.applicant->applicant;
    rc_link_opts opts = {.struct_size = sizeof opts, .flags = RC_LINK_EXPOSES};
    rc_link *link;
    TRY(rc_applicant_accept(applicant, queue, &opts, 0, &link));
    rc_applicant_destroy(applicant);
    await(queue, RC_EVENT_LINK_OPENED);

    rc_region *region;
    rc_descriptor descriptor;
    TRY(rc_region_create(device, cache, sizeof cache, 0, &region));
    TRY(rc_link_expose(link, region, RC_ACCESS_READ | RC_ACCESS_WRITE, &descriptor));
    TRY(rc_link_tell(link, 0, (rc_bytes){&descriptor, sizeof descriptor}));

    const rc_completion *landed = await(queue, RC_EVENT_LANDED).detail.completion;
    printf("cache: batch %u has landed, %zu bytes\n", landed->immediate, (size_t)landed->len);

    await(queue, RC_EVENT_LINK_CLOSED);
    rc_link_destroy(link);
    TRY(rc_region_destroy(region));
    return NULL;
}

static void be_the_worker(rc_queue *queue, const char *address) {
    rc_link *link;
    rc_remote *remote;
    TRY(rc_link_create(device, queue, address, NULL, 0, &link));
    const rc_message_info *offer = await(queue, RC_EVENT_MESSAGE).detail.message;
    TRY(rc_link_import(link, offer->header, &remote));
    rc_message_destroy(offer->message);

    /* Our first page goes to the cache's last, and so on. */
    rc_region *region;
    rc_range ranges[PAGES];
    rc_transfer batch[PAGES];
    TRY(rc_region_create(device, pages, sizeof pages, 0, &region));
    for (int page = 0; page < PAGES; page++) {
        memset(pages[page], page + 1, PAGE);
        ranges[page] = (rc_range){region, page * PAGE, PAGE};
        batch[page] = (rc_transfer){&ranges[page], 1, remote, (PAGES - 1 - page) * PAGE};
    }
    rc_transfer_opts tell = {.struct_size = sizeof tell, .notify = 1, .immediate = 7};
    TRY(rc_link_write(link, batch, PAGES, &tell, 0));
    await(queue, RC_EVENT_COMPLETED);

    memset(pages, 0, sizeof pages);
    TRY(rc_link_read(link, batch, PAGES, NULL, 0));
    const rc_completion *read = await(queue, RC_EVENT_COMPLETED).detail.completion;
    printf("worker: read %zu bytes\n", (size_t)read->len);
    for (int page = 0; page < PAGES; page++) {
        if (pages[page][0] != page + 1 || pages[page][PAGE - 1] != page + 1) {
            fail("a page", "it came back wrong");
        }
    }

    TRY(rc_link_close(link, 0));
    await(queue, RC_EVENT_LINK_CLOSED);
    rc_remote_destroy(remote);
    rc_link_destroy(link);
    TRY(rc_region_destroy(region));
}

int main(int argc, char **argv) {
    device = open_device(argc, argv);
    run_pair(device, be_the_cache, be_the_worker);
    rc_device_destroy(device);
}
