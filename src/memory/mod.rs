//! Memory that a device may touch: ours and the caller's, with the quotas that bound it.

mod area;
mod budget;
mod quota;
mod region;
mod share;

pub use area::{Area, size_class};
pub(crate) use budget::UserCharge;
pub use budget::{Budget, Charge};
pub(crate) use quota::{Grant, QUOTA_NAMES};
pub use quota::{QuotaLimits, Quotas, Usage};
pub use region::{Range, Region, Registrations};
pub use share::Tenant;
pub(crate) use share::{Holdings, Share, Shortage};
