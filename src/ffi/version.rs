//! The version at run time. The header's macros come from `Cargo.toml` too.

use std::ffi::c_char;

/// The version of the library that is running, such as "1.2.3". The text is ours, and lasts for
/// ever. `RC_VERSION` is the one that you compiled against.
#[unsafe(no_mangle)]
pub extern "C" fn rc_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The running library's version as one number, to compare with `RC_VERSION_NUMBER` or
/// `RC_MAKE_VERSION`.
#[unsafe(no_mangle)]
pub extern "C" fn rc_version_number() -> u32 {
    let [major, minor, patch] = [
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    ]
    .map(|digits| digits.parse::<u32>().unwrap_or(0));
    major * 1_000_000 + minor * 1000 + patch
}
