//! RDMA CM through librdmacm, which is loaded only when it is first asked for.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use rustix::net::SocketAddrAny;

use super::failure::{Explain, check, made};
use super::library::{Verbs, entry_points};
use super::sys::*;
use super::transition;
use crate::base::{Error, Psn, Qpn, Result, bail, error};
use crate::device::{CmChannel, CmEvent, CmEvents, CmId, CmTerms, Dial};

/// For each of the address and the route. The caller's deadline bounds the whole dial.
const RESOLVE_MS: c_int = 2000;
const BACKLOG: c_int = 128;
const OPTION_ID: c_int = 0;
const OPTION_TOS: c_int = 0;

entry_points! {
    RdmaCm from "librdmacm.so.1", "install librdmacm from rdma-core 32 or later" {
        rdma_create_event_channel() -> *mut rdma_event_channel;
        rdma_destroy_event_channel(*mut rdma_event_channel);
        rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
        rdma_event_str(c_uint) -> *const c_char;
        rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, c_uint) -> c_int;
        rdma_destroy_id(*mut rdma_cm_id) -> c_int;
        rdma_set_option(*mut rdma_cm_id, c_int, c_int, *const c_void, usize) -> c_int;
        rdma_bind_addr(*mut rdma_cm_id, *const c_void) -> c_int;
        rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
        rdma_get_src_port(*mut rdma_cm_id) -> u16;
        rdma_resolve_addr(*mut rdma_cm_id, *const c_void, *const c_void, c_int) -> c_int;
        rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
        rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        rdma_establish(*mut rdma_cm_id) -> c_int;
        rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    }
}

struct EventChannel {
    library: &'static RdmaCm,
    raw: *mut rdma_event_channel,
    device: String,
}

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for EventChannel {}
// SAFETY: as above.
unsafe impl Sync for EventChannel {}

pub(super) fn open(device: &str) -> Result<Box<dyn CmChannel>> {
    let library = RdmaCm::load()?;
    // SAFETY: it has no preconditions.
    let raw = made(unsafe { (library.rdma_create_event_channel)() })
        .explain("rdma_create_event_channel, which needs the module rdma_ucm,", device)?;
    let channel = Arc::new(EventChannel { library, raw, device: device.into() });
    rustix::io::ioctl_fionbio(channel.fd(), true)
        .map_err(io::Error::from)
        .explain("FIONBIO", device)?;
    Ok(Box::new(channel))
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: every id keeps its channel alive, so none is left.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw) }
    }
}

impl EventChannel {
    fn new_id(self: &Arc<Self>, dial: Option<Dial>) -> Result<Box<VerbsCmId>> {
        let (mut raw, space) = (null_mut(), rdma_port_space::RDMA_PS_TCP);
        // SAFETY: the channel is open, and the id has no events until it is given an address.
        unsafe {
            check((self.library.rdma_create_id)(self.raw, &mut raw, null_mut(), space))
                .explain("rdma_create_id", &self.device)?;
            Ok(self.adopt(raw, dial))
        }
    }

    /// # Safety
    ///
    /// `raw` is a new id on this channel, and no other thread is reading its events.
    unsafe fn adopt(self: &Arc<Self>, raw: *mut rdma_cm_id, dial: Option<Dial>) -> Box<VerbsCmId> {
        let events = Arc::<CmEvents>::default();
        // SAFETY: the id is live, and it keeps `events` until it has been destroyed.
        unsafe { (*raw).context = Arc::as_ptr(&events).cast_mut().cast() };
        Box::new(VerbsCmId { raw, dial, has_route: false, events, channel: self.clone() })
    }

    /// # Safety
    ///
    /// `event` has not been acknowledged.
    unsafe fn translate(self: &Arc<Self>, event: &rdma_cm_event) -> Option<CmEvent> {
        use rdma_cm_event_type::*;
        Some(match event.event {
            RDMA_CM_EVENT_ADDR_RESOLVED | RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::Progress,
            RDMA_CM_EVENT_CONNECT_RESPONSE => CmEvent::Agreed,
            RDMA_CM_EVENT_CONNECT_REQUEST => {
                // SAFETY: the event's id is new, and this thread reads all events.
                let caller = unsafe { self.adopt(event.id, None) };
                caller.events.push(CmEvent::Agreed);
                CmEvent::Caller(caller)
            }
            RDMA_CM_EVENT_ESTABLISHED | RDMA_CM_EVENT_TIMEWAIT_EXIT => return None,
            kind @ RDMA_CM_EVENT_REJECTED => CmEvent::Refused(self.closed_by(kind, event.status)),
            kind => CmEvent::Closed(self.closed_by(kind, event.status)),
        })
    }

    fn closed_by(&self, kind: c_uint, status: c_int) -> Error {
        use rdma_cm_event_type::*;
        let hint = match kind {
            RDMA_CM_EVENT_REJECTED => ": is the peer listening on that port?",
            RDMA_CM_EVENT_ADDR_ERROR | RDMA_CM_EVENT_ROUTE_ERROR | RDMA_CM_EVENT_UNREACHABLE => {
                ": can the peer be pinged from this port's address?"
            }
            _ => "",
        };
        // SAFETY: it gives a static string for any value.
        let name = unsafe { CStr::from_ptr((self.library.rdma_event_str)(kind)) }.to_string_lossy();
        error!(Wire, "{name} (status {status}) on {}{hint}", self.device)
    }
}

impl CmChannel for Arc<EventChannel> {
    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it stays open until the channel is dropped.
        unsafe { BorrowedFd::borrow_raw((*self.raw).fd) }
    }

    fn dispatch(&self) {
        let mut raw = null_mut();
        // SAFETY: an id cannot be destroyed while one of its events is unacknowledged, so its
        // context is a live `CmEvents` until then. A new caller's is still its listener's.
        unsafe {
            while (self.library.rdma_get_cm_event)(self.raw, &mut raw) == 0 {
                let events = (*(*raw).id).context.cast_const().cast::<CmEvents>();
                Arc::increment_strong_count(events);
                let (events, event) = (Arc::from_raw(events), self.translate(&*raw));
                // First, since whoever is woken may destroy the id, which waits for this.
                (self.library.rdma_ack_cm_event)(raw);
                if let Some(event) = event {
                    events.push(event);
                }
            }
        }
    }

    fn dial(&self, dial: &Dial) -> Result<Box<dyn CmId>> {
        let (library, id) = (self.library, self.new_id(Some(*dial))?);
        let from = dial.from.map(|from| SocketAddrAny::from(SocketAddr::new(from, 0)));
        let from = from.as_ref().map_or(null(), |from| from.as_ptr().cast());
        let (to, class) = (SocketAddrAny::from(dial.to), &raw const dial.traffic_class);
        // SAFETY: the id is live, and the option and the addresses are copied.
        unsafe {
            if dial.traffic_class != 0 {
                check((library.rdma_set_option)(id.raw, OPTION_ID, OPTION_TOS, class.cast(), 1))
                    .explain("rdma_set_option for the traffic class", &self.device)?;
            }
            check((library.rdma_resolve_addr)(id.raw, from, to.as_ptr().cast(), RESOLVE_MS))
                .explain(format_args!("rdma_resolve_addr for {}", dial.to), &self.device)?;
        }
        Ok(id)
    }

    fn listen(&self, address: IpAddr) -> Result<(Box<dyn CmId>, u16)> {
        let (library, id) = (self.library, self.new_id(None)?);
        let at = SocketAddrAny::from(SocketAddr::new(address, 0));
        // SAFETY: the id is live, and the address is copied.
        let port = unsafe {
            check((library.rdma_bind_addr)(id.raw, at.as_ptr().cast()))
                .explain(format_args!("rdma_bind_addr to {address}"), &self.device)?;
            check((library.rdma_listen)(id.raw, BACKLOG)).explain("rdma_listen", &self.device)?;
            (library.rdma_get_src_port)(id.raw)
        };
        Ok((id, u16::from_be(port)))
    }
}

struct VerbsCmId {
    raw: *mut rdma_cm_id,
    /// `None` for a listener or its caller.
    dial: Option<Dial>,
    has_route: bool,
    events: Arc<CmEvents>,
    channel: Arc<EventChannel>,
}

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for VerbsCmId {}
// SAFETY: as above.
unsafe impl Sync for VerbsCmId {}

impl VerbsCmId {
    /// librdmacm opens the device again for itself, so it is told from ours by name.
    fn check_device(&self) -> Result<()> {
        let verbs = Verbs::load()?;
        // SAFETY: an id whose address is resolved has an open device.
        let name =
            unsafe { CStr::from_ptr((verbs.ibv_get_device_name)((*(*self.raw).verbs).device)) };
        let (name, ours) = (name.to_string_lossy(), &self.channel.device);
        if name != *ours {
            bail!(Wire, "the routing table reaches the peer through {name}, not {ours}");
        }
        Ok(())
    }

    fn attributes(&self, state: ibv_qp_state::Type) -> Result<ibv_qp_attr> {
        let mut attributes = ibv_qp_attr::blank();
        attributes.qp_state = state;
        // SAFETY: the id is live.
        check(unsafe {
            (self.channel.library.rdma_init_qp_attr)(self.raw, &mut attributes, &mut 0)
        })
        .explain("rdma_init_qp_attr", &self.channel.device)?;
        Ok(attributes)
    }
}

impl CmId for VerbsCmId {
    fn events(&self) -> &CmEvents {
        &self.events
    }

    fn advance(&mut self) -> Result<()> {
        let (library, device) = (self.channel.library, &self.channel.device);
        let Some(dial) = self.dial else { return Ok(()) };
        if !std::mem::replace(&mut self.has_route, true) {
            self.check_device()?;
            // SAFETY: the id is live.
            return check(unsafe { (library.rdma_resolve_route)(self.raw, RESOLVE_MS) })
                .explain("rdma_resolve_route", device);
        }
        let mut offer = rdma_conn_param::blank();
        (offer.qp_num, offer.initiator_depth) = (dial.qpn.get(), dial.reads_out);
        (offer.retry_count, offer.rnr_retry_count) = (dial.retries.count, dial.retries.rnr_count);
        // SAFETY: the id is live, and the offer is copied.
        check(unsafe { (library.rdma_connect)(self.raw, &mut offer) })
            .explain("rdma_connect", device)
    }

    fn terms(&self) -> Result<CmTerms> {
        let receiving = self.attributes(ibv_qp_state::IBV_QPS_RTR)?;
        let sending = self.attributes(ibv_qp_state::IBV_QPS_RTS)?;
        Ok(CmTerms {
            path: transition::decode_path(&receiving)?,
            pkey_index: self.attributes(ibv_qp_state::IBV_QPS_INIT)?.pkey_index,
            peer: Qpn::new(receiving.dest_qp_num)?,
            receive_psn: Psn::wrapping(receiving.rq_psn),
            send_psn: Psn::wrapping(sending.sq_psn),
            reads_out: sending.max_rd_atomic,
            reads_in: receiving.max_dest_rd_atomic,
        })
    }

    fn establish(&mut self) -> Result<()> {
        // SAFETY: the id is live.
        check(unsafe { (self.channel.library.rdma_establish)(self.raw) })
            .explain("rdma_establish", &self.channel.device)
    }

    fn accept(&mut self, qpn: Qpn, reads_in: u8) -> Result<()> {
        let mut answer = rdma_conn_param::blank();
        (answer.qp_num, answer.responder_resources) = (qpn.get(), reads_in);
        // SAFETY: the id is live, and the answer is copied.
        check(unsafe { (self.channel.library.rdma_accept)(self.raw, &mut answer) })
            .explain("rdma_accept", &self.channel.device)
    }
}

impl Drop for VerbsCmId {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. The kernel disconnects or refuses the peer.
        unsafe { (self.channel.library.rdma_destroy_id)(self.raw) };
    }
}
