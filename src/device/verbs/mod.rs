//! The back end on libibverbs.

mod cm;
mod context;
mod dc;
mod failure;
mod library;
mod query;
mod queues;
mod removal;
mod sys;
mod transition;

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;

use context::{Context, DeviceList};
use failure::{Explain, check, made};
use removal::RemovalWatch;
use sys::*;

use super::{
    Backend, CmChannel, Completions, DcBackend, DeviceInfo, Event, Kind, Memory, MrOptions,
    PortInfo, QpShape, Raw, RecvWork, Registration, SendWork, Transition,
};
use crate::base::{Lkey, Qpn, Result, Rkey, bail};

pub(super) fn names() -> Result<Vec<String>> {
    Ok(DeviceList::get()?.names())
}

pub(super) fn open(wanted: &str) -> Result<Box<dyn Backend>> {
    let list = DeviceList::get()?;
    let names = list.names();
    let exact = names.iter().position(|name| name == wanted);
    let similar = || names.iter().position(|name| name.eq_ignore_ascii_case(wanted));
    let Some(place) = exact.or_else(similar) else {
        bail!(Internal, "no RDMA device is named {wanted:?}; this host has {}", names.join(", "));
    };
    let context = list.open(place, &names[place])?;
    let (info, removal) =
        (context.device_info(&names[place])?, RemovalWatch::new(&list.node(place)));
    Ok(Box::new(Nic { context, info, removal }))
}

struct Nic {
    context: Context,
    info: DeviceInfo,
    removal: Option<RemovalWatch>,
}

fn pointer<T>(raw: Raw) -> *mut T {
    raw.0 as *mut T
}

impl Backend for Nic {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn query_port(&self, port: u8) -> Result<PortInfo> {
        self.context.port_info(&self.info, port)
    }

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.context
            .event_fds()
            .into_iter()
            .chain(self.removal.as_ref().map(RemovalWatch::fd))
            .collect()
    }

    fn take_events(&self, source: usize, deliver: &mut dyn FnMut(Event)) {
        let sources = [Context::next_completion_event, Context::next_async_event];
        let Some(next) = sources.get(source) else {
            if self.removal.as_ref().is_some_and(RemovalWatch::take_removed) {
                deliver(Event::Lost);
            }
            return;
        };
        loop {
            match next(&self.context) {
                Ok(event) => event.into_iter().for_each(&mut *deliver),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return deliver(Event::Lost),
            }
        }
    }

    fn open_cm(&self) -> Result<Box<dyn CmChannel>> {
        cm::open(&self.info.name)
    }

    fn dc(&self) -> Result<&dyn DcBackend> {
        if !self.info.driver.traits().has_dc {
            bail!(Internal, "{} is not an mlx5 device, and only those have DC", self.info.name);
        }
        Ok(self)
    }

    fn alloc_pd(&self) -> Result<Raw> {
        // SAFETY: the context is open.
        let pd = unsafe { (self.context.verbs.ibv_alloc_pd)(self.context.raw) };
        Ok(Raw(made(pd).explain("ibv_alloc_pd", &self.info.name)? as usize))
    }

    unsafe fn register(&self, pd: Raw, memory: Memory, options: MrOptions) -> Result<Registration> {
        let (verbs, name, pd) = (self.context.verbs, &self.info.name, pointer(pd));
        let MrOptions { access, iova, relaxed_ordering } = options;
        let ordering = if relaxed_ordering { ACCESS_RELAXED_ORDERING } else { 0 };
        let flags = transition::access_flags(access) | ordering;
        let mr = match (memory, verbs.ibv_reg_dmabuf_mr) {
            (Memory::Host { addr, len } | Memory::Device { addr, len }, _) => {
                let what = match memory {
                    Memory::Device { .. } => {
                        " that are not host memory (a GPU's needs its peer-memory module, such as \
                         nvidia-peermem, or else a dma-buf)"
                    }
                    _ => "",
                };
                // SAFETY: the caller vouches for `pd` and the memory.
                made(unsafe { (verbs.ibv_reg_mr_iova2)(pd, addr as *mut _, len, iova, flags) })
                    .explain(format_args!("ibv_reg_mr of {len} bytes{what}"), name)?
            }
            (Memory::DmaBuf { fd, offset, len }, Some(register)) => {
                // SAFETY: the caller vouches for `pd`; the kernel checks the descriptor.
                made(unsafe { register(pd, offset, len, iova, fd, flags as i32) }).explain(
                    "ibv_reg_dmabuf_mr, which needs a driver with dma-buf support,",
                    name,
                )?
            }
            (Memory::DmaBuf { .. }, None) => {
                bail!(Internal, "registering a dma-buf needs rdma-core 34 or later")
            }
        };
        // SAFETY: it was just made.
        let (lkey, rkey) = unsafe { ((*mr).lkey, (*mr).rkey) };
        Ok(Registration { raw: Raw(mr as usize), lkey: Lkey(lkey), rkey: Rkey(rkey) })
    }

    fn create_cq(&self, depth: u32, tag: u64) -> Result<Raw> {
        let Context { verbs, raw, channel } = self.context;
        let depth = i32::try_from(depth).unwrap_or(i32::MAX);
        // SAFETY: the context and its channel are open; the tag is only handed back.
        let cq = unsafe {
            // Spreads interrupts over the device's vectors.
            let vector = tag % (*raw).num_comp_vectors.max(1) as u64;
            (verbs.ibv_create_cq)(raw, depth, tag as *mut _, channel, vector as i32)
        };
        let verb = format_args!("ibv_create_cq of {depth} entries");
        Ok(Raw(made(cq).explain(verb, &self.info.name)? as usize))
    }

    unsafe fn create_qp(&self, pd: Raw, cq: Raw, shape: QpShape) -> Result<(Raw, Qpn)> {
        let mut wanted = ibv_qp_init_attr::blank();
        wanted.qp_type = ibv_qp_type::IBV_QPT_RC;
        (wanted.send_cq, wanted.recv_cq) = (pointer(cq), pointer(cq));
        wanted.cap.max_send_wr = shape.send_depth;
        wanted.cap.max_recv_wr = shape.recv_depth;
        // An inline payload counts as a piece, and bnxt_re gives an empty receive one.
        wanted.cap.max_send_sge = shape.send_sges.max(1);
        wanted.cap.max_recv_sge = shape.recv_sges.max(1);
        wanted.cap.max_inline_data = shape.inline_bytes;
        // SAFETY: the caller vouches for `pd` and `cq`.
        let qp = made(unsafe { (self.context.verbs.ibv_create_qp)(pointer(pd), &mut wanted) });
        let qp = qp.explain(format_args!("ibv_create_qp of {shape:?}"), &self.info.name)?;
        // SAFETY: it was just made.
        Ok((Raw(qp as usize), Qpn::new(unsafe { (*qp).qp_num })?))
    }

    unsafe fn destroy(&self, kind: Kind, object: Raw) -> Result<()> {
        let verbs = self.context.verbs;
        // SAFETY: the caller vouches for the object and its kind.
        let (verb, code) = unsafe {
            match kind {
                Kind::Pd => ("ibv_dealloc_pd", (verbs.ibv_dealloc_pd)(pointer(object))),
                Kind::Mr => ("ibv_dereg_mr", (verbs.ibv_dereg_mr)(pointer(object))),
                Kind::Cq => ("ibv_destroy_cq", (verbs.ibv_destroy_cq)(pointer(object))),
                Kind::Ah => ("ibv_destroy_ah", (verbs.ibv_destroy_ah)(pointer(object))),
                Kind::Srq => ("ibv_destroy_srq", (verbs.ibv_destroy_srq)(pointer(object))),
                Kind::Qp => ("ibv_destroy_qp", (verbs.ibv_destroy_qp)(pointer(object))),
            }
        };
        // EIO may mean that the device is gone with all its objects, or only that firmware failed.
        let gone = |cause: io::Error| match cause.raw_os_error() {
            Some(libc::EIO) if self.context.is_gone() => Ok(()),
            _ => Err(cause),
        };
        check(code).or_else(gone).explain(verb, &self.info.name)
    }

    unsafe fn modify_qp(&self, qp: Raw, transition: &Transition) -> Result<()> {
        let (mut attributes, mask) = transition::encode(transition);
        // SAFETY: the caller vouches for `qp`.
        check(unsafe { (self.context.verbs.ibv_modify_qp)(pointer(qp), &mut attributes, mask) })
            .explain(transition::Described(transition), &self.info.name)
    }

    unsafe fn post_send(&self, qp: Raw, work: &[SendWork<'_>]) -> Result<()> {
        // SAFETY: the caller vouches for `qp`.
        unsafe { queues::post_send(pointer(qp), work) }.explain("ibv_post_send", &self.info.name)
    }

    unsafe fn post_recv(&self, qp: Raw, work: &[RecvWork<'_>]) -> Result<()> {
        // SAFETY: the caller vouches for `qp`.
        unsafe { queues::post_recv(pointer(qp), work) }.explain("ibv_post_recv", &self.info.name)
    }

    unsafe fn poll_cq(&self, cq: Raw, out: &mut Completions) -> Result<()> {
        // SAFETY: the caller vouches for `cq`.
        unsafe { queues::poll(pointer(cq), out) }.explain("ibv_poll_cq", &self.info.name)
    }

    unsafe fn arm_cq(&self, cq: Raw) -> Result<()> {
        // SAFETY: the caller vouches for `cq`.
        check(unsafe { ibv_req_notify_cq(pointer(cq), 0) })
            .explain("ibv_req_notify_cq", &self.info.name)
    }
}
