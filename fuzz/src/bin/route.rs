//! The kernel's netlink replies about a route.
#![no_main]

use rcgate::device::is_route_through;

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    // A route names one interface, or none and suits them all.
    let suited = (1..=3).filter(|&interface| is_route_through(reply, interface)).count();
    assert_ne!(suited, 2);
});
