//! What a server serves of tokens.

use std::ffi::{c_char, c_int};

use crate::base::Principal;
use crate::engine::parse_networks;
use crate::ffi::contract::rc_principal_id;
use crate::ffi::pointers::c_text;
use crate::ffi::server::{rc_server, serve};
use crate::wire::TokenWire;

/// Gives RC_OK if every port that is up serves `wire` (an `RC_TOKEN_*` value), and otherwise
/// RC_E_DECLINED with the reason. It blocks for what a first transfer would: loading librdmacm, or
/// DC's loopback check.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_check_token_wire(server: *mut rc_server, wire: u32) -> c_int {
    serve(server, |server| server.tokens.check_wire(TokenWire::new(wire)?))
}

/// Lets `who`'s tokens name addresses in `networks`, a list such as "10.1.0.0/16, fd00::/8",
/// besides those that anyone's may. It replaces that principal's earlier list; NULL or "" leaves
/// none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_set_token_networks(
    server: *mut rc_server,
    who: rc_principal_id,
    networks: *const c_char,
) -> c_int {
    serve(server, |server| {
        server.tokens.policy.allow(Principal(who.id), parse_networks(&c_text(networks))?);
        Ok(())
    })
}
