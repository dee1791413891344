//! Links on a real fabric.

use std::fs;

use rcgate::link::*;

use crate::link_rig::*;
use crate::run;
use crate::support::faulty::Faults;
use crate::support::{eventually, pattern};

/// Bytes that the client's end of a pair has sent.
fn sent_by(pair: usize) -> usize {
    let path = format!("/sys/class/net/roce{}/statistics/tx_bytes", 2 * pair + 1);
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// The first pair to go down has the link's packets, and then so has the second.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_write_is_whole_when_either_pair_goes_down_and_the_pair_is_used_again() {
    run("tests/guest/two-pairs.sh add 16mbit");
    {
        // Packets that wait for their turn at this rate must not be taken for lost.
        let patient = &[("ack_timeout", "18")];
        let [near, far] = ["rxe1, rxe3", "rxe0, rxe2"]
            .map(|devices| Host::open(devices, patient, Faults::default()));
        let ((link, accepted), size) = (join((&near, &far), (exposing(), exposing())), 12 << 20);
        let logs = [&near, &far].map(Host::capture_log);
        let target = far.region(size);
        let remote = &accepted.expose(&target, Rights::Write).unwrap();
        let write = |local| {
            await_paths([&link, &accepted], 2);
            let before = [0, 1].map(sent_by);
            link.write(&[Transfer { local: &[local], remote, offset: 0 }], Some(1), 1.into())
                .unwrap();
            before
        };
        for pair in [0, 1] {
            let source = near.filled(size, pair as u64);
            let before = write(whole(&source));
            eventually("it is part way", || sent_by(pair) > before[pair] + (256 << 10));
            run(&format!("ip link set roce{} down", 2 * pair));
            assert!(
                matches!(far.next().1, Event::Landed(_)),
                "{:#?}",
                logs.each_ref().map(|it| it.lock().clone())
            );
            assert!(contents(target.area(), 0, size) == pattern(size, pair as u64));
            near.done(1);
            let stats = link.stats();
            assert!(stats.paths_open == 1 && stats.path_failures > pair as u64, "{stats:?}");
            run(&format!("tests/guest/two-pairs.sh up {pair}"));

            near.engine.set_near_ports(&source, &format!(" rxe{} ", 2 * pair + 1)).unwrap();
            let before = write(range(&source, 0, 2 << 20));
            far.next();
            near.done(1);
            let sent = [0, 1].map(|it| sent_by(it) - before[it]);
            assert!(sent[pair] >= 2 << 20 && sent[1 - pair] < 1 << 20, "{sent:?}");
        }
    }
    run("tests/guest/two-pairs.sh remove");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn sixteen_peers_in_a_group_make_one_registration() {
    sixteen_peers_share_one_registration(&Host::client(), &Host::server());
}
