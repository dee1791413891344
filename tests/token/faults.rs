//! The Nth device call fails, for every N.

use std::time::Duration;

use crate::prelude::*;
use crate::support::sweep::sweep;

#[test]
fn no_failed_call_causes_a_crash_a_hang_a_false_success_or_a_leak() {
    for wire in wires() {
        let calls = sweep(|faults| {
            faults.pause();
            let settings = &[("pool_warm", "0")];
            let rig = Setup { faults: faults.clone(), settings, ..Setup::default() }.open();
            let exchanges = [(Get, 0), (Put, 9000)]
                .map(|(op, at)| Exchange::at(&rig, ALICE, (wire, op), at, 5000).unwrap());
            faults.resume();
            for exchange in &exchanges {
                let Ok(transfer) = rig.server.open_token(&exchange.request) else { continue };
                let _ = transfer.borrow(100);
                let result = start(|wait| transfer.finish(exchange.whole(), wait));
                // A queue pair that cannot be destroyed rightly holds the result back.
                let result = loop {
                    match result.recv_timeout(Duration::from_millis(5)) {
                        Ok(result) => break result,
                        Err(_) if rig.server.stats().poisoned > 0 => faults.heal(),
                        Err(_) => {}
                    }
                };
                assert!(result.is_err() || exchange.received(&rig) == exchange.bytes);
            }
            faults.heal();
            eventually("every transfer has ended", || rig.server.stats().tokens.open == 0);
            eventually("nothing is poisoned", || rig.server.stats().poisoned == 0);
        });
        assert!(calls > 10, "only {calls} calls were swept");
    }
}

#[test]
fn a_failure_to_arm_a_kept_queue_does_not_outlive_its_transfer() {
    for kind in kinds() {
        let rig = Setup { settings: &[("spin_us", "0")], ..Setup::default() }.open();
        let exchange = Exchange::new(&rig, kind, 1 << 20);
        exchange.serve(&rig).unwrap();
        // So slowly that the work has usually completed by then, and the transfer succeeds.
        rig.faults.fail(|verb| {
            if verb == Verb::Arm {
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            verb == Verb::Arm
        });
        let _ = exchange.serve(&rig);
        rig.faults.heal();
        (0..3).for_each(|_| exchange.serve(&rig).unwrap());
    }
}
