//! Memory that a device may touch: ours and the caller's, with the quotas that bound it.

mod area;
mod budget;
mod quota;
mod region;
mod share;

pub use area::{Area, size_class};
pub use budget::{Budget, Charge, UserCharge};
pub use quota::{Grant, QUOTA_NAMES, QuotaLimits, Quotas, Usage};
pub use region::{Range, Region, Registrations};
pub use share::{Holdings, Share, Shortage, Tenant};
