//! The gateway's end of a token transfer, for one object again and again.

use std::net::IpAddr;
use std::sync::Arc;

use rcgate::base::{Op, Principal, Result};
use rcgate::memory::Range;
use rcgate::server::Server;
use rcgate::token::{LocalMemory, TokenRequest, Wait, Window};
use rcgate::wire::MemoryToken;

pub struct TokenServerEnd {
    pub server: Arc<Server>,
    /// What a GET serves, and where a PUT lands.
    pub object: Range,
    /// Where the requests come from, unless that is this very process.
    pub http_peer: Option<IpAddr>,
}

impl TokenServerEnd {
    pub fn serve(&self, principal: Principal, op: Op, token: MemoryToken) -> Result<()> {
        let (http_peer, size) = (self.http_peer, self.object.size());
        let request = TokenRequest { principal, op, token, http_peer, size, timeout_ms: 0 };
        let whole = Window { offset: 0, local: LocalMemory::Range(self.object.clone()) };
        self.server.open_token(&request)?.finish(&[whole], Wait::Block)
    }
}
