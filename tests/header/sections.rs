//! The header's table of contents.

/// versitygw's contract, in the order in which a gateway calls it. These open the section
/// [`CORE_SECTION`], each after the types of `contract.rs` that it is first to use.
pub const CORE_CALLS: [&str; 21] = [
    "rc_device_opts_init",
    "rc_server_init",
    "rc_server_destroy",
    "rc_prepare",
    "rc_borrow_staging",
    "rc_finish_staging",
    "rc_finish_prepare",
    "rc_session_info",
    "rc_ready_transfer",
    "rc_finish_final",
    "rc_get_put_data",
    "rc_finish_put",
    "rc_cancel",
    "rc_cancel_all",
    "rc_server_set_log_sink",
    "rc_server_set_terminal_notify",
    "rc_server_sessions_snapshot",
    "rc_try_acquire_ready",
    "rc_release_ready",
    "rc_try_acquire_stage",
    "rc_release_stage",
];
pub const CORE_SECTION: &str = "rc_server: a gateway's core calls";

/// Each title with its files in `src/ffi`. Their declarations keep the order of the source.
pub const SECTIONS: &[(&str, &[&str])] = &[
    ("Status and version", &["status.rs", "version.rs"]),
    (CORE_SECTION, &["contract.rs"]),
    ("rc_config and rc_device: settings and ports", &["config.rs", "device.rs", "ports.rs"]),
    ("rc_region: your memory", &["region.rs"]),
    ("rc_queue: events", &["event.rs", "queue.rs"]),
    (
        "rc_server: shared devices, event loops and GETs from a region",
        &["server/mod.rs", "server/prepare.rs", "server/ready.rs", "server/sessions.rs"],
    ),
    ("rc_server: limits, draining and statistics", &["server/operate.rs", "server/stats.rs"]),
    ("rc_token_transfer: cuObject and hipObject v3 clients", &["token/"]),
    ("rc_server: streamed GETs", &["server/stream.rs"]),
    (
        "rc_wire: HTTP headers",
        &["wire/mod.rs", "wire/gateway.rs", "wire/client.rs", "wire/values.rs", "wire/token.rs"],
    ),
    ("rc_client: the other end of sessions and tokens", &["client.rs", "client_token.rs"]),
    ("rc_table: sessions, for a gateway with its own verbs", &["table/"]),
    ("rc_ring: retired PSNs, for a gateway with its own verbs", &["ring.rs"]),
    ("rc_link and rc_listener: lasting connections", &["link/"]),
    ("rc_layout and rc_block_server: blocks by key", &["blocks/"]),
];
