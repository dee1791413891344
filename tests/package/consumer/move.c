/* PUTs an object on the software device, and prints the library's version. */
#include <rcgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if RC_VERSION_NUMBER < RC_MAKE_VERSION(0, 1, 0)
#error "rcgate is too old"
#endif

static void check(int status) {
    if (status != RC_OK) {
        fprintf(stderr, "%s\n", rc_last_error());
        exit(1);
    }
}

int main(void) {
    static char object[] = "from C";
    rc_config *config;
    rc_device *device;
    rc_device_opts opts;
    rc_server *server;
    rc_region *region;
    rc_client *client;
    check(rc_config_create(&config));
    check(rc_config_set(config, "devices", "soft"));
    check(rc_device_create(config, &device));
    check(rc_device_opts_init(&opts));
    check(rc_server_create(device, &opts, &server));
    check(rc_region_create(device, object, sizeof object, 0, &region));
    check(rc_client_create(device, region, &client));

    rc_client_transfer *transfer;
    rc_prepare_req prepare;
    rc_prepare_resp prepared;
    rc_ready_req ready;
    rc_ready_resp final;
    rc_put_view view;
    check(rc_client_begin(client, RC_OP_PUT, 0, sizeof object, &transfer, &prepare));
    check(rc_prepare(server, &prepare, &prepared));
    rc_str_in id = {prepared.session_id, prepared.session_len}, none = {NULL, 0};
    check(rc_finish_prepare(server, id, 1));
    check(rc_client_connect(transfer, &prepared, &ready));
    check(rc_ready_transfer(server, &ready, &final));
    check(rc_get_put_data(server, id, &view));
    int arrived = view.len == sizeof object && memcmp(view.buf, object, view.len) == 0;
    check(rc_finish_put(server, view, 1, none, none));
    check(rc_client_finish(transfer, &final, NULL, 30000));

    rc_client_transfer_destroy(transfer);
    rc_client_destroy(client);
    check(rc_region_destroy(region));
    rc_server_destroy(server);
    rc_device_destroy(device);
    rc_config_destroy(config);
    puts(rc_version());
    return !arrived || strcmp(rc_version(), RC_VERSION) != 0 ||
           rc_version_number() != RC_VERSION_NUMBER;
}
