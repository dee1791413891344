//! The library's `session` module, on the model checker's threads and locks.

#[path = "../../src/session/state/mod.rs"]
mod state;
#[path = "../../src/session/table/mod.rs"]
mod table;

pub use state::{Session, State};
pub use table::{HoldsQueues, Table};

mod sync {
    pub use shuttle::sync::atomic::AtomicU64;
    use shuttle::sync::{Mutex, MutexGuard};
    pub use shuttle::thread;

    /// Each shard adds steps to an expiry pass, and so multiplies the schedules.
    pub const SHARDS: usize = 1;

    #[derive(Default)]
    pub struct Lock<T>(Mutex<T>);

    impl<T> Lock<T> {
        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}
