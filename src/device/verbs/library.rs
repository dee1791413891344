//! libibverbs, loaded on first use so that a host without it can still start.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::Library;
use once_cell::sync::OnceCell;

use super::sys::*;
use crate::base::{Result, error};

const FILE: &str = "libibverbs.so.1";

type RegisterDmaBuf =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;

macro_rules! entry_points {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The entry points that are not inline functions in `verbs.h`.
        pub struct Verbs {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Missing before rdma-core 34.
            pub ibv_reg_dmabuf_mr: Option<RegisterDmaBuf>,
            _library: Library,
        }

        impl Verbs {
            fn bind(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those in `verbs.h`, and the library stays loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        ibv_reg_dmabuf_mr: library.get("ibv_reg_dmabuf_mr").ok().map(|f| *f),
                        _library: library,
                    })
                }
            }
        }
    };
}

entry_points! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    ibv_get_async_event(*mut ibv_context, *mut AsyncEvent) -> c_int;
    ibv_ack_async_event(*mut AsyncEvent);
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
}

/// Loads the library, or tries again if that failed before.
pub fn load() -> Result<&'static Verbs> {
    static VERBS: OnceCell<Verbs> = OnceCell::new();
    VERBS.get_or_try_init(|| {
        // SAFETY: libibverbs's initialisers have no preconditions.
        unsafe { Library::new(FILE) }.and_then(Verbs::bind).map_err(|failure| {
            let cause = std::error::Error::source(&failure).unwrap_or(&failure);
            error!(
                Internal,
                "cannot load {FILE} ({cause}): install rdma-core 32 or later, or use the device \
                 \"soft\""
            )
        })
    })
}
