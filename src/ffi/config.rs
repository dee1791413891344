//! `rc_config`: a device's settings, by name.

use std::ffi::{c_char, c_int};

use super::pointers::{free_handle, input, new_handle, required_text};
use super::status::guard;
use crate::base::Mutex;
use crate::engine::Config;

/// Settings for `rc_device_create`.
pub struct rc_config(pub(super) Mutex<Config>);

/// Makes a config with the default settings, as changed by any `RCGATE_*` variables. One with a bad
/// value gives RC_E_ARG.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_config_create(out: *mut *mut rc_config) -> c_int {
    guard(|| new_handle(out, || Ok(rc_config(Mutex::new(Config::from_environment()?)))))
}

/// Changes one setting, such as "devices" to "mlx5_0, mlx5_1"; docs/settings.md lists them. An
/// unknown name or a value out of range gives RC_E_ARG and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_config_set(
    config: *mut rc_config,
    name: *const c_char,
    value: *const c_char,
) -> c_int {
    guard(|| {
        let (name, value) = (required_text(name, "name")?, required_text(value, "value")?);
        input(config, "config")?.0.lock().set(&name, &value)
    })
}

/// Frees a config. Devices made from it have their own copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_config_destroy(config: *mut rc_config) {
    free_handle(config);
}
