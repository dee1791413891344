//! rdma-core's libraries, each loaded on first use so that a host without it can still start.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::sys::*;

/// Declares a struct of a library's entry points, and its `load`. Those after `optional` may be
/// missing.
macro_rules! entry_points {
    (
        $library:ident from $file:literal, $remedy:literal {
            $($name:ident($($argument:ty),*) $(-> $result:ty)?;)*
        }
        $(optional { $($extra:ident($($extra_argument:ty),*) -> $extra_result:ty;)* })?
    ) => {
        pub(super) struct $library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $($(pub(super) $extra: Option<unsafe extern "C" fn($($extra_argument),*) -> $extra_result>,)*)?
            _library: libloading::Library,
        }

        impl $library {
            /// Loads it, or tries again if that failed before.
            #[inline]
            pub(super) fn load() -> $crate::base::Result<&'static Self> {
                static LOADED: once_cell::sync::OnceCell<$library> = once_cell::sync::OnceCell::new();
                LOADED.get_or_try_init(|| {
                    Self::bind().map_err(|failure| {
                        let cause = std::error::Error::source(&failure).unwrap_or(&failure);
                        $crate::base::error!(Internal, "cannot load {} ({cause}): {}", $file, $remedy)
                    })
                })
            }

            fn bind() -> Result<Self, libloading::Error> {
                // SAFETY: its initialisers have no preconditions, the types are those in its
                // header, and it stays loaded.
                unsafe {
                    let library = libloading::Library::new($file)?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        $($($extra: library.get(stringify!($extra)).ok().map(|found| *found),)*)?
                        _library: library,
                    })
                }
            }
        }
    };
}

pub(super) use entry_points;

entry_points! {
    Verbs from "libibverbs.so.1", "install rdma-core 32 or later" {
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
        ibv_qp_to_qp_ex(*mut ibv_qp) -> *mut ibv_qp_ex;
        ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
        ibv_destroy_ah(*mut ibv_ah) -> c_int;
        ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        ibv_destroy_srq(*mut ibv_srq) -> c_int;
    }
    optional {
        // From rdma-core 34.
        ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    }
}
