//! Memory that a device may touch: ours and the caller's, with the quotas that bound it.

mod area;
mod budget;
mod quota;
mod region;

pub use area::{Area, size_class};
pub use budget::{Budget, Charge};
pub use quota::{Grant, Limit, QuotaLimits, Quotas, Usage};
pub use region::{Range, Region};
