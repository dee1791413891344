//! What is kept between transfers, and when it goes.

use rcgate::client::Client;
use rcgate::device::Event;

use crate::prelude::*;

/// On soft where the device has no RDMA CM.
fn with_cm(settings: &[(&str, &str)]) -> Rig {
    let soft: &[_] = if wires().contains(&TokenWire::V3) { &[] } else { &[("devices", "soft")] };
    Setup { settings: &[soft, settings].concat(), client_settings: soft, ..Setup::default() }.open()
}

fn counts(rig: &Rig) -> (u64, u64) {
    let tokens = rig.server.stats().tokens;
    (tokens.dials, tokens.kept_connections)
}

#[test]
fn connections_are_kept_by_principal_and_close_when_their_client_does() {
    let mut rig = with_cm(&[]);
    for who in [ALICE, BOB, ALICE, BOB] {
        Exchange::at(&rig, who, (TokenWire::V3, Put), 0, 10).unwrap().serve(&rig).unwrap();
    }
    assert_eq!(counts(&rig), (2, 2));
    let request = Exchange::new(&rig, (TokenWire::V3, Get), 10).request;
    rig.client = Client::new(&rig.client_engine, rig.region.clone()).unwrap();
    eventually("both have closed", || counts(&rig).1 == 0);
    let late = rig.server.open_token(&request).unwrap();
    refused(late.connected(Wait::Block), Status::Wire, "cannot dial");
    assert_eq!(late.end(), Some(TokenEnd::Unreachable));
}

#[test]
fn a_kept_connection_that_has_died_silently_is_dialled_again_once() {
    let rig = with_cm(&[]);
    let exchange = Exchange::new(&rig, (TokenWire::V3, Get), 5000);
    rig.client_faults.script().skips_pairing = true;
    let dead = [(); 3].map(|()| rig.server.open_token(&exchange.request).unwrap());
    dead.iter().for_each(|transfer| transfer.connected(Wait::Block).unwrap());
    drop(dead);
    assert_eq!(counts(&rig), (3, 3));
    refused(exchange.serve(&rig), Status::Wire, "IBV_WC_RETRY_EXC_ERR");
    assert_eq!(counts(&rig), (4, 0));

    rig.server.open_token(&exchange.request).unwrap().connected(Wait::Block).unwrap();
    rig.client_faults.script().skips_pairing = false;
    exchange.serve(&rig).unwrap();
    assert_eq!(counts(&rig), (6, 1));
}

#[test]
fn one_principal_keeps_only_its_share_of_connections() {
    let rig = with_cm(&[("pool_size", "8")]);
    for (who, kept) in [(ALICE, 2), (BOB, 4)] {
        let exchange = Exchange::at(&rig, who, (TokenWire::V3, Get), 0, 10).unwrap();
        let open = [(); 5].map(|()| rig.server.open_token(&exchange.request).unwrap());
        open.iter().for_each(|it| it.finish(exchange.whole(), Wait::Block).unwrap());
        assert_eq!(counts(&rig).1, kept);
    }
}

#[test]
fn whatever_is_idle_is_returned() {
    let settings = &[("pool_idle_ms", "20"), ("pool_warm", "0")];
    let rig = Setup { settings, ..Setup::default() }.open();
    kinds().for_each(|kind| Exchange::new(&rig, kind, 10).serve(&rig).unwrap());
    eventually("all but the shared domain has gone", || rig.faults.script().live.len() == 1);
}

#[test]
fn transfers_resume_on_a_device_that_was_lost() {
    let rig = Rig::new();
    kinds().for_each(|kind| Exchange::new(&rig, kind, 10).serve(&rig).unwrap());
    rig.faults.fail(|verb| verb == Verb::Open);
    rig.faults.raise(&server_device(), Event::Lost);
    eventually("nothing is left on it", || rig.faults.script().live.is_empty());
    rig.faults.heal();
    eventually("it is back", || rig.engine.route(None).is_ok());
    kinds().for_each(|kind| Exchange::new(&rig, kind, 10).serve(&rig).unwrap());
}

/// Makes the one step fail in which the server resolves or answers its client.
fn fail_to_reach(rig: &Rig, wire: TokenWire) {
    let step = if wire == TokenWire::Dc { Verb::Create(Kind::Ah) } else { Verb::Modify };
    rig.faults.fail(move |verb| verb == step);
}

#[test]
fn a_client_that_cannot_be_reached_empties_no_pool() {
    for wire in wires() {
        let rig = Setup { settings: &[("pool_warm", "0")], ..Setup::default() }.open();
        let bystander = Exchange::at(&rig, BOB, (wire, Get), 0, 10).unwrap();
        let held = rig.server.open_token(&bystander.request).unwrap();
        held.connected(Wait::Block).unwrap();
        held.release(held.borrow(100).unwrap()).unwrap();
        let pinned = rig.server.stats().pinned_bytes;
        fail_to_reach(&rig, wire);
        refused(Exchange::new(&rig, (wire, Get), 10).serve(&rig), Status::Wire, "made to fail");
        assert!(pinned > 0 && rig.server.stats().pinned_bytes == pinned);
    }
}

#[test]
fn a_port_that_cannot_reach_a_client_is_passed_over_for_it() {
    for wire in [TokenWire::V3, TokenWire::Dc] {
        let (settings, client_settings) =
            (&[("devices", "soft, soft@127.0.0.2")], &[("devices", "soft@127.0.0.3")]);
        let rig = Setup { settings, client_settings, ..Setup::default() }.open();
        rig.server.tokens.check_wire(wire).unwrap();
        let exchange = Exchange::new(&rig, (wire, Get), 10);
        let chosen =
            || rig.engine.route(Some(exchange.request.token.ip().into())).unwrap().rail.index;
        assert_eq!(chosen(), 0);
        fail_to_reach(&rig, wire);
        refused(exchange.serve(&rig), Status::Wire, "made to fail");
        rig.faults.heal();
        eventually("its route has gone", || rig.engine.rails()[0].load() == 0);
        assert_eq!(chosen(), 1);
        exchange.serve(&rig).unwrap();
    }
}

#[test]
fn a_dead_connection_that_will_not_stop_does_not_hold_up_a_shutdown() {
    let rig = with_cm(&[("ack_timeout", "14"), ("retry_count", "1"), ("pool_warm", "0")]);
    let exchange = Exchange::new(&rig, (TokenWire::V3, Get), 10);
    rig.client_faults.script().skips_pairing = true;
    rig.server.open_token(&exchange.request).unwrap().connected(Wait::Block).unwrap();
    rig.faults.fail(|verb| verb == Verb::Destroy(Kind::Qp));
    let transfer = rig.server.open_token(&exchange.request).unwrap();
    let result = start(|wait| transfer.finish(exchange.whole(), wait));
    eventually("it is poisoned", || rig.server.stats().poisoned > 0);
    rig.server.shut_down();
    assert!(result.try_recv().is_err());
    rig.faults.heal();
    refused(result.recv().unwrap(), Status::Stale, "shut down");
}
