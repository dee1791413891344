//! Which tokens are declined, before anything reaches their address.

use rcgate::device::Driver;
use rcgate::engine::parse_networks;

use crate::prelude::*;

fn from(exchange: &mut Exchange, peer: &str) {
    exchange.request.http_peer = Some(parse_http_peer(peer.as_bytes()).unwrap());
}

fn on_soft(faults: Faults) -> Rig {
    let settings = &[("devices", "soft")];
    Setup { faults, settings, client_settings: settings, ..Setup::default() }.open()
}

#[test]
fn a_token_may_name_only_its_http_peer_unless_more_is_allowed() {
    for kind in kinds() {
        let rig = Rig::new();
        let mut exchange = Exchange::new(&rig, kind, 10);
        let network = exchange.request.token.ip().to_string();
        from(&mut exchange, "198.51.100.7:443");
        refused(exchange.serve(&rig), Status::Declined, "token_networks");
        rig.server.tokens.policy.allow(BOB, parse_networks(&network).unwrap());
        refused(exchange.serve(&rig), Status::Declined, "came from 198.51.100.7");
        assert_eq!([Verb::Cm, Verb::Create(Kind::Ah)].map(|it| rig.faults.count(it)), [0, 0]);
        assert_eq!(rig.server.stats().tokens.declined, 2);

        rig.server.tokens.policy.allow(ALICE, parse_networks(&network).unwrap());
        exchange.serve(&rig).unwrap();
        rig.server.tokens.policy.allow(ALICE, Vec::new());
        refused(exchange.serve(&rig), Status::Declined, "token_networks");
        for peer in ["127.0.0.9", "[::1]:80", &format!("::ffff:{network}")] {
            from(&mut exchange, peer);
            exchange.serve(&rig).unwrap();
        }

        let listed = Setup { settings: &[("token_networks", &network)], ..Setup::default() }.open();
        let mut exchange = Exchange::new(&listed, kind, 10);
        from(&mut exchange, "fd00::7");
        exchange.serve(&listed).unwrap();
    }
}

#[test]
fn a_loopback_peer_may_not_name_another_host() {
    let rig = Rig::new();
    let mut exchange = Exchange::new(&rig, kinds().next().unwrap(), 10);
    exchange.request.token.endpoint = TokenEndpoint::V3("198.51.100.7:18181".parse().unwrap());
    from(&mut exchange, "127.0.0.1");
    refused(exchange.serve(&rig), Status::Declined, "the token names 198.51.100.7");
}

#[test]
fn http_peers_are_read_as_servers_give_them() {
    let read = |text: &str| parse_http_peer(text.as_bytes()).map(|ip| ip.to_string()).ok();
    for (text, address) in [
        (" 192.0.2.1 ", "192.0.2.1"),
        ("192.0.2.1:80", "192.0.2.1"),
        ("[FD00::1]:80", "fd00::1"),
        ("fd00::1:80", "fd00::1:80"),
        ("[fe80::1%eth0]:80", "fe80::1"),
        ("fe80::1%2", "fe80::1"),
    ] {
        assert_eq!(read(text).as_deref(), Some(address));
    }
    assert_eq!(["", "host:80", "192.0.2.1, 192.0.2.2"].map(read), [None, None, None]);
}

#[test]
fn the_settings_decline_wires_and_networks() {
    for (setting, naming) in [
        (("token_wires", " None "), "token_wires"),
        (("peer_networks", "198.51.100.0/24"), "peer_networks"),
    ] {
        let rig = Setup { settings: &[setting], ..Setup::default() }.open();
        for kind in kinds() {
            let mut exchange = Exchange::new(&rig, kind, 10);
            exchange.request.http_peer = None;
            refused(exchange.serve(&rig), Status::Declined, naming);
        }
    }
}

#[test]
fn dc_is_declined_on_a_device_without_it_or_that_fails_its_loopback_check() {
    let (other, faulty) = (Faults::default(), Faults::default());
    other.script().edit_device = Some(|device| device.driver = Driver::Other);
    faulty.script().drops_dc_writes = true;
    for (faults, naming) in [(other, "not an mlx5"), (faulty, "are not those that were written")] {
        let rig = on_soft(faults);
        let exchange = Exchange::new(&rig, (TokenWire::Dc, Get), 10);
        (0..2).for_each(|_| refused(exchange.serve(&rig), Status::Declined, naming));
        refused(rig.server.tokens.check_wire(TokenWire::Dc), Status::Declined, naming);
        assert_eq!(exchange.received(&rig), [0; 10]);
        assert!(rig.faults.count(Verb::Create(Kind::Srq)) <= 1);
        rig.server.tokens.check_wire(TokenWire::V3).unwrap();
    }
}

#[test]
fn among_mixed_cards_a_dc_token_takes_one_that_has_dc() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|device| {
        if !device.name.contains('@') {
            device.driver = Driver::Other;
        }
    });
    let (settings, client_settings) =
        (&[("devices", "soft, soft@127.0.0.2")], &[("devices", "soft")]);
    let rig = Setup { faults, settings, client_settings, ..Setup::default() }.open();
    let exchange = Exchange::new(&rig, (TokenWire::Dc, Get), 10);
    let usual = rig.engine.route(Some(exchange.request.token.ip().into())).unwrap().rail.clone();
    assert!(!usual.adapter.traits.has_dc);
    exchange.serve(&rig).unwrap();
    assert_eq!(exchange.received(&rig), exchange.bytes);
}

#[test]
fn a_port_that_has_failed_the_dc_check_is_passed_over() {
    let (settings, client_settings) =
        (&[("devices", "soft, soft@127.0.0.2")], &[("devices", "soft")]);
    let rig = Setup { settings, client_settings, ..Setup::default() }.open();
    let exchange = Exchange::new(&rig, (TokenWire::Dc, Get), 10);
    rig.faults.script().drops_dc_writes = true;
    refused(exchange.serve(&rig), Status::Declined, "loopback check failed");
    rig.faults.script().drops_dc_writes = false;
    exchange.serve(&rig).unwrap();

    // Each check makes one. When the port is tried again, no request depends on it.
    let checks = || rig.faults.count(Verb::Create(Kind::Srq));
    assert_eq!(checks(), 2);
    rig.faults.fail(|verb| verb == Verb::Create(Kind::Srq));
    eventually("the port is checked again", || {
        exchange.serve(&rig).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        checks() == 3
    });
}

#[test]
fn a_client_that_refuses_a_dial_does_not_rest_the_port() {
    let (settings, client_settings) =
        (&[("devices", "soft, soft@127.0.0.2")], &[("devices", "soft")]);
    let rig = Setup { settings, client_settings, ..Setup::default() }.open();
    let mut exchange = Exchange::new(&rig, (TokenWire::V3, Get), 10);
    let ip = exchange.request.token.ip();
    let chosen = || rig.engine.route(Some(ip.into())).unwrap().rail.index;
    let usual = chosen();
    // Bound, so that nothing else can have the port, but not listening.
    let (family, kind) = (rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM);
    let socket = rustix::net::socket(family, kind, None).unwrap();
    rustix::net::bind(&socket, &std::net::SocketAddr::new(ip, 0)).unwrap();
    let address = rustix::net::getsockname(&socket).unwrap().try_into().unwrap();
    exchange.request.token.endpoint = TokenEndpoint::V3(address);
    refused(exchange.serve(&rig), Status::Wire, "refused");
    eventually("the ports are idle", || rig.engine.rails().iter().all(|rail| rail.load() == 0));
    assert_eq!(chosen(), usual);
}

#[test]
fn both_ends_need_the_same_dc_key() {
    let device: &[_] = if wires().contains(&TokenWire::Dc) { &[] } else { &[("devices", "soft")] };
    let ours = [device, &[("dc_key", "0x1122334455667788")]].concat();
    for (client_settings, works) in [(&ours[..], true), (device, false)] {
        let rig = Setup { settings: &ours, client_settings, ..Setup::default() }.open();
        let served = Exchange::new(&rig, (TokenWire::Dc, Put), 10).serve(&rig);
        if works { served.unwrap() } else { refused(served, Status::Wire, "dc_key") }
    }
}
