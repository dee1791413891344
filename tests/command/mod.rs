//! The `rcgate` command, on whichever devices TEST_SERVER_DEVICE and TEST_CLIENT_DEVICE name.
//! Tests in `usage` and `protocol` need only the software device.

#[path = "../support/mod.rs"]
mod support;

mod bench;
mod doctor;
mod protocol;
mod run;
mod seal;
mod usage;
