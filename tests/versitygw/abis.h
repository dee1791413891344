/* The cuobj_server_* and rdial_* ABIs, as a gateway declares them. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

typedef struct cuobj_server cuobj_server;
typedef struct cuobj_buffer cuobj_buffer;
typedef struct {
    int num_dcis;
    unsigned cq_depth;
    unsigned long dc_key;
    int service_level;
    uint8_t timeout;
    unsigned hop_limit;
    int pkey_index;
    uint32_t delay_interval;
    int delay_mode;
    uint8_t retry_cnt;
    int qp_reset_on_failure;
    unsigned traffic_class;
    int max_rd_atomic;
} cuobj_tunables;

cuobj_server *cuobj_server_create(const char *ip, unsigned short port, unsigned proto);
cuobj_server *cuobj_server_create_with_config(const char *ip, unsigned short port, unsigned proto,
                                              const cuobj_tunables *);
int cuobj_server_init_rdma_config(cuobj_server *, const cuobj_tunables *);
int cuobj_server_start_session(cuobj_server *);
void cuobj_server_close_session(cuobj_server *);
int cuobj_server_is_connected(cuobj_server *);
void cuobj_server_destroy(cuobj_server *);
void *cuobj_server_alloc_host_buffer(cuobj_server *, size_t size);
void cuobj_server_free_host_buffer(void *start);
cuobj_buffer *cuobj_server_register_buffer(cuobj_server *, void *start, size_t size);
void cuobj_server_deregister_buffer(cuobj_server *, cuobj_buffer *);
uint16_t cuobj_server_allocate_channel(cuobj_server *);
void cuobj_server_free_channel(cuobj_server *, uint16_t channel);
ssize_t cuobj_server_handle_get(cuobj_server *, const char *key, cuobj_buffer *, uint64_t remote,
                                size_t size, const char *token, uint16_t channel);
ssize_t cuobj_server_handle_put(cuobj_server *, const char *key, cuobj_buffer *, uint64_t remote,
                                size_t size, const char *token, uint16_t channel);
void cuobj_server_setup_telemetry(int use_otel);
void cuobj_server_shutdown_telemetry(void);
void cuobj_server_set_telem_flags(unsigned flags);

typedef struct rdial_conn rdial_conn;
int rdial_dial(const char *ip, uint16_t port, int timeout_ms, rdial_conn **out);
int rdial_dial_oob(const char *ip, uint16_t port, int timeout_ms, rdial_conn **out);
long rdial_read(rdial_conn *, uint32_t rkey, uint64_t remote, uint64_t len, int timeout_ms,
                void **staging);
long rdial_write(rdial_conn *, const void *staging, uint32_t rkey, uint64_t remote, uint64_t len,
                 int timeout_ms);
void *rdial_alloc(uint64_t len);
void rdial_free(void *staging);
void rdial_close(rdial_conn *, int timeout_ms);
