//! Blocks by key: batched has, get and put over a link, and copies of blocks by id.
//!
//! A worker describes its memory as a [`Layout`], exposes it to a link, and makes one call for each
//! batch of keys. The [`Gateway`] does the RDMA in both directions, and exposes nothing.

mod copy;
mod gateway;
mod layout;
pub mod wire;
mod worker;

pub use copy::{copy_locally, copy_with_peer};
pub use gateway::{Answer, Batch, Extent, Fetch, Gateway, GatewayOptions, GatewayStats};
pub use layout::{Blocks, Layout};
pub use wire::{KeyResult, Layers, Shape, Split, Verb, Verdict};
pub use worker::{Results, get, has, put};
