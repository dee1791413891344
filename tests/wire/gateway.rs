//! A gateway with one object and no HTTP: headers in and headers out, through the C API.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::Mutex;
use std::{env, mem, ptr, slice};

use rcgate::ffi::contract::*;
use rcgate::ffi::server::prepare::*;
use rcgate::ffi::server::ready::*;
use rcgate::ffi::server::sessions::rc_session_info;
use rcgate::ffi::server::{rc_device_opts_init, rc_server, rc_server_destroy, rc_server_init};
use rcgate::ffi::status::{RC_OK, rc_last_error};
use rcgate::ffi::wire::gateway::*;
use rcgate::ffi::wire::rc_wire_header;

use crate::message::Message;

const WHO: rc_principal_id = rc_principal_id { id: [1; 32] };

pub struct Gateway {
    server: *mut rc_server,
    pub object: Mutex<Vec<u8>>,
}

// SAFETY: any thread may call the server.
unsafe impl Sync for Gateway {}

impl Gateway {
    pub fn holding(object: Vec<u8>) -> Self {
        let device = CString::new(env::var("TEST_SERVER_DEVICE").unwrap_or("soft".into())).unwrap();
        // SAFETY: here and below, each pointer is to a live value, and zeros are valid outputs.
        unsafe {
            let (mut options, mut server) = (mem::zeroed(), ptr::null_mut());
            ok(rc_device_opts_init(&mut options));
            options.dev_name = device.as_ptr();
            ok(rc_server_init(&options, &mut server));
            Self { server, object: Mutex::new(object) }
        }
    }

    pub fn prepare(&self, request: &Message) -> Message {
        let (headers, mut reply) = (headers_of(request), Message::default());
        // SAFETY: as above.
        unsafe {
            let (mut req, mut resp) = mem::zeroed();
            ok(rc_wire_read_prepare(headers.as_ptr(), headers.len(), WHO, &mut req));
            ok(rc_prepare(self.server, &req, &mut resp));
            let id = rc_str_in { ptr: resp.session_id.as_ptr(), len: resp.session_len };
            if req.op == RC_OP_GET {
                let mut lease = mem::zeroed();
                ok(rc_borrow_staging(self.server, id, &mut lease));
                let range = &self.object.lock().unwrap()[req.offset as usize..][..lease.capacity];
                slice::from_raw_parts_mut(lease.buf, lease.capacity).copy_from_slice(range);
                ok(rc_finish_staging(self.server, lease, 1, range.len(), text(""), text("")));
            }
            ok(rc_finish_prepare(self.server, id, 1));
            ok(rc_wire_write_prepared(&resp, ptr::null(), Some(add), (&raw mut reply).cast()));
        }
        reply
    }

    /// FINAL, or the HTTP code that is sent in its place.
    pub fn ready(&self, request: &Message) -> Result<Message, u16> {
        let (headers, mut reply) = (headers_of(request), Message::default());
        // SAFETY: as above.
        let status = unsafe {
            let (mut req, mut info, mut resp, mut view) = mem::zeroed();
            ok(rc_wire_read_ready(headers.as_ptr(), headers.len(), WHO, &mut req));
            ok(rc_session_info(self.server, req.session_id, WHO, &mut info));
            ok(rc_ready_transfer(self.server, &req, &mut resp));
            if info.op == RC_OP_PUT {
                ok(rc_get_put_data(self.server, req.session_id, &mut view));
                *self.object.lock().unwrap() = slice::from_raw_parts(view.buf, view.len).into();
                ok(rc_finish_put(self.server, view, 1, text(""), text("")));
            } else if resp.outcome == RC_READY_OK {
                ok(rc_finish_final(self.server, req.session_id));
            }
            rc_wire_write_final(&resp, ptr::null(), Some(add), (&raw mut reply).cast())
        };
        if status == RC_OK { Ok(reply) } else { Err(rc_wire_http_code(status)) }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // After a failed check a pin may be out, and destroy would wait for it.
        if !std::thread::panicking() {
            // SAFETY: it is ours, and nothing else has it.
            unsafe { rc_server_destroy(self.server) };
        }
    }
}

#[track_caller]
fn ok(status: c_int) {
    // SAFETY: the message ends in NUL.
    assert_eq!(status, RC_OK, "{:?}", unsafe { CStr::from_ptr(rc_last_error()) });
}

fn text(text: &str) -> rc_str_in {
    rc_str_in { ptr: text.as_ptr().cast(), len: text.len() as u32 }
}

fn headers_of(message: &Message) -> Vec<rc_wire_header> {
    let header =
        |(name, value): &(String, String)| rc_wire_header { name: text(name), value: text(value) };
    message.0.iter().map(header).collect()
}

unsafe extern "C" fn add(message: *mut c_void, name: *const c_char, value: *const c_char) {
    // SAFETY: the context is a `Message`, and both strings end in NUL.
    unsafe {
        let [name, value] = [name, value].map(|text| CStr::from_ptr(text).to_str().unwrap().into());
        (*message.cast::<Message>()).0.push((name, value));
    }
}
