//! A queue pair's states. Its two halves are in `requester` and `responder`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::cq::SoftCq;
use super::dc::DcRole;
use super::network::Network;
use super::regions::RegionCache;
use super::requester::Requester;
use super::responder::Responder;
use super::{LIMITS, MAX_INLINE, check_port};
use crate::base::{Result, bail};
use crate::device::{Access, Mtu, QpShape, Raw, Transition};

/// What all of a shard's QPs share.
pub(crate) struct QpContext {
    pub regions: RegionCache,
    pub network: Network,
    pub last_attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpState {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    Error,
}

#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub address: SocketAddr,
    pub qp: u32,
    pub mtu: Mtu,
}

pub(crate) struct SoftQp {
    pub number: u32,
    pub pd: Raw,
    pub cq: Arc<SoftCq>,
    pub shape: QpShape,
    pub state: QpState,
    pub access: Access,
    /// Set in RTR and RTS only.
    pub peer: Option<Peer>,
    pub requester: Requester,
    pub responder: Responder,
    /// `None` for RC.
    pub dc: Option<DcRole>,
}

/// Refuses a number that is over its limit.
pub(crate) fn check_limit(what: &str, wanted: impl TryInto<u64>, max: u32) -> Result<()> {
    let wanted = wanted.try_into().unwrap_or(u64::MAX);
    if wanted > max.into() {
        bail!(Internal, "{what} may be at most {max} on soft, not {wanted}");
    }
    Ok(())
}

pub(crate) fn check_shape(shape: QpShape) -> Result<()> {
    check_limit("a queue's depth", shape.send_depth.max(shape.recv_depth), LIMITS.queue_depth)?;
    check_limit("a request's pieces", shape.send_sges.max(shape.recv_sges), LIMITS.sges)?;
    check_limit("an inline payload's bytes", shape.inline_bytes, MAX_INLINE)
}

impl SoftQp {
    pub(super) fn new(number: u32, pd: Raw, cq: Arc<SoftCq>, shape: QpShape) -> Self {
        let (state, access) = (QpState::Reset, Access::NONE);
        let (requester, responder) = Default::default();
        Self { number, pd, cq, shape, state, access, peer: None, requester, responder, dc: None }
    }

    pub(super) fn modify(
        &mut self,
        context: &mut QpContext,
        transition: &Transition,
    ) -> Result<()> {
        match (*transition, self.state) {
            (Transition::Reset, _) => self.stop(context, QpState::Reset),
            (Transition::Error, state) if state != QpState::Reset => {
                self.stop(context, QpState::Error)
            }
            (Transition::Init { port, pkey_index, access }, QpState::Reset | QpState::Init) => {
                check_port(port)?;
                check_limit("the partition key's index", pkey_index, 0)?;
                (self.state, self.access) = (QpState::Init, access);
            }
            (
                Transition::ReadyToReceive { path, peer, psn, reads_in, rnr_timer },
                QpState::Init,
            ) => {
                check_limit("the reads that a QP serves", reads_in, LIMITS.reads_in)?;
                check_limit("the RNR timer", rnr_timer, 31)?;
                check_port(path.port)?;
                check_limit("the GID index", path.gid_index, 0)?;
                check_reach(context.network.address.device.ip(), path.peer_gid.ip())?;
                let address = SocketAddr::new(path.peer_gid.ip(), path.peer_lid);
                self.peer = Some(Peer { address, qp: peer.get(), mtu: path.mtu });
                self.responder.start(psn, reads_in, rnr_timer);
                self.state = QpState::ReadyToReceive;
            }
            (
                Transition::ReadyToSend { psn, retries, reads_out, access },
                QpState::ReadyToReceive,
            ) => {
                check_limit("a QP's outstanding reads", reads_out, LIMITS.reads_out)?;
                check_limit("the acknowledgement timeout", retries.ack_timeout, 31)?;
                check_limit("a retry count", retries.count.max(retries.rnr_count), 7)?;
                self.requester.start(psn, retries, reads_out);
                if let Some(access) = access {
                    self.access = access;
                    context.network.copy_borrowed(|borrowed| borrowed.qp == self.number);
                }
                self.state = QpState::ReadyToSend;
            }
            (_, state) => {
                let wanted = match transition {
                    Transition::Init { .. } => QpState::Init,
                    Transition::ReadyToReceive { .. } => QpState::ReadyToReceive,
                    Transition::ReadyToSend { .. } => QpState::ReadyToSend,
                    _ => QpState::Error,
                };
                bail!(Internal, "a QP cannot go from {state:?} to {wanted:?} on soft")
            }
        }
        Ok(())
    }

    /// Enters RESET, which forgets posted work, or the error state, which flushes it.
    pub(super) fn stop(&mut self, context: &mut QpContext, state: QpState) {
        context.network.copy_borrowed(|borrowed| borrowed.qp == self.number);
        (self.state, self.peer) = (state, None);
        self.stop_requester(context);
        self.stop_responder(context);
    }
}

pub(crate) fn check_reach(ours: IpAddr, theirs: IpAddr) -> Result<()> {
    if ours.is_loopback() && !theirs.is_loopback() {
        bail!(
            Internal,
            "soft on {ours} reaches only loopback peers, not {theirs}; open it as soft@ADDRESS \
             to reach other hosts"
        );
    }
    if ours.is_ipv4() != theirs.is_ipv4() || theirs.is_unspecified() || theirs.is_multicast() {
        bail!(Internal, "soft on {ours} cannot reach a peer at {theirs}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loopback_device_reaches_only_loopback() {
        let reach = |ours: &str, to: &str| check_reach(ours.parse().unwrap(), to.parse().unwrap());
        assert!(reach("127.0.0.1", "127.0.0.2").is_ok());
        assert!(reach("127.0.0.1", "192.0.2.2").unwrap_err().message.contains("soft@ADDRESS"));
        assert!(reach("192.0.2.1", "192.0.2.2").is_ok());
        for unreachable in ["0.0.0.0", "224.0.0.1", "::1"] {
            assert!(reach("127.0.0.1", unreachable).is_err());
            assert!(reach("192.0.2.1", unreachable).is_err());
        }
    }
}
