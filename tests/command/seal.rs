//! The doctor's proof of the seal, on a device that fails it. No real one here does.

#[path = "../../src/bin/rcgate/doctor/seal.rs"]
mod probe;

use probe::{SealOutcome, probe};

use crate::support::faulty::Faults;
use crate::support::rig::Setup;

fn on_a_driver_that_ignores_access_flags(cautious_verbs: &str) -> SealOutcome {
    let faults = Faults::default();
    faults.script().ignores_access_changes = true;
    let settings = [("cautious_verbs", cautious_verbs)];
    let rig = Setup { faults, settings: &settings, ..Setup::default() }.open();
    probe(&rig.engine, &rig.server).unwrap()
}

#[test]
fn a_seal_that_leaks_is_caught_and_the_remedy_mends_it() {
    assert_eq!(on_a_driver_that_ignores_access_flags("off"), SealOutcome::Changed);
    assert!(matches!(on_a_driver_that_ignores_access_flags("on"), SealOutcome::Held(_)));
}
