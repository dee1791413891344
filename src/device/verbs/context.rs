//! Finding and opening a device, and fetching its events.

use std::ffi::{CStr, c_int};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::{io, slice};

use super::failure::{Explain, check, made};
use super::library::Verbs;
use super::sys::*;
use crate::base::{Result, bail, error};
use crate::device::{Event, OR_USE_SOFT, QpFault};

/// The host's devices, valid until dropped.
pub(crate) struct DeviceList {
    verbs: &'static Verbs,
    list: *mut *mut ibv_device,
    count: usize,
}

impl DeviceList {
    /// Fails if there is no library or no device, saying which.
    pub(super) fn get() -> Result<Self> {
        let verbs = Verbs::load().map_err(|failure| error!(Internal, "{failure}{OR_USE_SOFT}"))?;
        let mut count: c_int = 0;
        // SAFETY: it has no preconditions.
        let list = unsafe { (verbs.ibv_get_device_list)(&mut count) };
        // Null means that the kernel has no RDMA support loaded.
        let found = (!list.is_null()).then(|| Self { verbs, list, count: count as usize });
        match found {
            Some(found) if found.count > 0 => Ok(found),
            _ => bail!(
                Internal,
                "no RDMA device was found: check the driver, ibverbs-providers and \
                 /dev/infiniband{OR_USE_SOFT}"
            ),
        }
    }

    pub(super) fn names(&self) -> Vec<String> {
        // SAFETY: each device is valid while the list is, and so is its name.
        let name = |&device| unsafe { CStr::from_ptr((self.verbs.ibv_get_device_name)(device)) };
        self.devices().iter().map(|device| name(device).to_string_lossy().into()).collect()
    }

    /// The name in `/dev/infiniband` of the device at this place in [`Self::names`].
    pub(super) fn node(&self, place: usize) -> String {
        // SAFETY: the device is valid while the list is, and its name ends in NUL.
        unsafe { CStr::from_ptr((*self.devices()[place]).dev_name.as_ptr()) }
            .to_string_lossy()
            .into()
    }

    /// Opens the device at this place in [`Self::names`].
    pub(super) fn open(&self, place: usize, name: &str) -> Result<Context> {
        let verbs = self.verbs;
        // SAFETY: the device is valid while the list is. The field is read as an integer, since
        // the enum in `rdma-sys` may lack its value.
        match unsafe { (&raw const (*self.devices()[place]).transport_type).cast::<c_int>().read() }
        {
            TRANSPORT_IB => {}
            TRANSPORT_IWARP => bail!(
                Internal,
                "{name} is an iWARP device, whose queue pairs cannot be connected by a token: use a \
                 RoCE or InfiniBand device, or switch this one to RoCE"
            ),
            _ => bail!(
                Internal,
                "{name} is neither RoCE nor InfiniBand, and like EFA and usNIC has no \
                 reliable-connection queue pairs: use another device"
            ),
        }
        // SAFETY: the device is valid while the list is.
        let raw = made(unsafe { (verbs.ibv_open_device)(self.devices()[place]) });
        let raw = raw.explain("ibv_open_device", name)?;
        let mut context = Context { verbs, raw, channel: null_mut() };
        // SAFETY: the context is open.
        context.channel = made(unsafe { (verbs.ibv_create_comp_channel)(raw) })
            .explain("ibv_create_comp_channel", name)?;
        for fd in context.event_fds() {
            rustix::io::ioctl_fionbio(fd, true)
                .map_err(io::Error::from)
                .explain("FIONBIO", name)?;
        }
        Ok(context)
    }

    fn devices(&self) -> &[*mut ibv_device] {
        // SAFETY: the list has `count` entries.
        unsafe { slice::from_raw_parts(self.list, self.count) }
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and open devices do not depend on it.
        unsafe { (self.verbs.ibv_free_device_list)(self.list) }
    }
}

/// An open device, with the one completion channel that all its queues share.
pub(super) struct Context {
    pub(super) verbs: &'static Verbs,
    pub raw: *mut ibv_context,
    pub channel: *mut ibv_comp_channel,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// The completion channel's, then the asynchronous events'.
    pub(super) fn event_fds(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: both stay open until `self` is dropped.
        unsafe { [(*self.channel).fd, (*self.raw).async_fd].map(|fd| BorrowedFd::borrow_raw(fd)) }
    }

    /// Acknowledged at once, because destroying a queue waits for that.
    pub(crate) fn next_completion_event(&self) -> io::Result<Option<Event>> {
        let (mut cq, mut tag) = (null_mut(), null_mut());
        // SAFETY: the channel is open, and the queue cannot go before the acknowledgement.
        unsafe {
            check((self.verbs.ibv_get_cq_event)(self.channel, &mut cq, &mut tag))?;
            (self.verbs.ibv_ack_cq_events)(cq, 1);
        }
        Ok(Some(Event::Completion(tag as u64)))
    }

    /// `None` for an event that needs nothing done.
    pub(crate) fn next_async_event(&self) -> io::Result<Option<Event>> {
        let mut raw = AsyncEvent::blank();
        // SAFETY: the context is open, and each kind has the element that is read for it. A queue
        // pair cannot go before its event is acknowledged, which is done once.
        unsafe {
            check((self.verbs.ibv_get_async_event)(self.raw, &mut raw))?;
            let of_qp = |fault| Some(Event::Qp { number: (*raw.element.qp).qp_num, fault });
            let event = match raw.kind {
                EVENT_DEVICE_FATAL => Some(Event::Lost),
                EVENT_QP_FATAL => of_qp(QpFault::Fatal),
                EVENT_QP_REQ_ERR => of_qp(QpFault::InvalidRequest),
                EVENT_QP_ACCESS_ERR => of_qp(QpFault::Access),
                kind if PORT_EVENTS.contains(&kind) => Some(Event::Port(raw.element.port as u8)),
                _ => None,
            };
            (self.verbs.ibv_ack_async_event)(&mut raw);
            Ok(event)
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every object keeps its device alive, so none is left.
        unsafe {
            if !self.channel.is_null() {
                (self.verbs.ibv_destroy_comp_channel)(self.channel);
            }
            (self.verbs.ibv_close_device)(self.raw);
        }
    }
}
