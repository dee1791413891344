//! One interface over two back ends: libibverbs, and a software device on TCP.
//!
//! [`Backend`] is the raw interface. [`Device`], [`Pd`], [`Mr`], [`Cq`] and [`Qp`] own its objects
//! safely: a child keeps its parents alive, and an object that will not be destroyed is poisoned
//! along with whatever it holds, to be retried.

mod address;
mod attributes;
mod backend;
mod cm;
mod context;
mod cq;
mod dc;
mod driver;
mod iova;
mod mr;
mod networks;
mod owned;
mod pd;
mod qp;
mod receives;
mod routing;
mod soft;
mod verbs;
mod work;

pub use address::{GidChoice, GidRule, Reach, choose_gid, matches_hint, rule_for_hint};
pub use attributes::{
    DeviceInfo, GidEntry, GidKind, Limits, LinkLayer, Mtu, PortInfo, PortState, ReadDepths,
};
pub use backend::{
    Access, Backend, Event, Kind, Memory, MrOptions, Path, QpFault, QpShape, Raw, Registration,
    Retries, Transition,
};
pub use cm::{CmChannel, CmEvent, CmEvents, CmId, CmTerms, Dial};
pub(crate) use context::OR_USE_SOFT;
pub use context::{Device, ObjectCounts, SOFT, hardware_names, hardware_ports, open_backend};
pub use cq::Cq;
pub(crate) use dc::{AddressHandle, DcInitiator, DcTarget};
pub use dc::{DcBackend, DcSetup, DcTargetId};
pub use driver::{Driver, DriverTraits};
pub use mr::{LocalKey, Mr, Pinnable};
pub(crate) use networks::host_networks;
pub use networks::local_gid;
pub(crate) use owned::KeepAlive;
pub use pd::Pd;
pub use qp::Qp;
pub use receives::RECEIVE_HEAD_BYTES;
pub use routing::has_route;
#[doc(hidden)]
pub use routing::is_route_through;
#[doc(hidden)]
pub use soft::{cm::Hello as SoftCmHello, frame as soft_frame};
pub use work::{
    Completion, Completions, Opcode, Payload, RecvWork, Remote, SendOp, SendWork, Sge, WorkStatus,
};
