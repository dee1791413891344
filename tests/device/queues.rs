//! States, limits, flushes and events.

use std::time::Duration;

use rcgate::device::*;

use crate::rig::*;

#[test]
fn a_port_describes_itself() {
    let end = Endpoint::server();
    let backend = end.device().backend();
    let port = backend.query_port(1).unwrap();
    assert_eq!((port.state, port.link_layer), (PortState::Active, LinkLayer::Ethernet));
    assert_eq!((port.mtu, port.pkeys[0]), (Mtu::MAX, 0xffff));
    let is_ours = |entry: &&GidEntry| (entry.gid, entry.kind) == (end.address.gid, GidKind::RoceV2);
    let entry = port.gids.iter().find(is_ours).unwrap();
    assert!((97..128).contains(&entry.network_bits));
    assert_ne!(backend.info().driver, Driver::Other);
    assert!(backend.query_port(backend.info().ports + 1).is_err());
}

#[test]
fn states_are_entered_in_order() {
    let mut end = Endpoint::server();
    let [init, rtr, rts] = end.steps(Endpoint::client().address, DEFAULTS);
    let receive = [RecvWork { id: 1, scatter: &[] }];
    for (step, illegal) in [(init, [rtr, rts]), (rtr, [rts, rts]), (rts, [init, rtr])] {
        assert!(illegal.iter().all(|step| end.qp.modify(step).is_err()), "before {step:?}");
        end.qp.modify(&step).unwrap();
    }
    end.qp.post_recv(&receive).unwrap();
    end.qp.modify(&Transition::Error).unwrap();
    assert!([init, rtr, rts].iter().all(|step| end.qp.modify(step).is_err()));
    end.take_steps(&[Transition::Error, Transition::Reset, Transition::Reset]);
    assert!(end.qp.modify(&Transition::Error).is_err());
}

#[test]
fn the_error_state_flushes_everything_in_order() {
    let (mut client, _server) = pair();
    let unsignalled = [1, 2].map(|id| SendWork { signalled: false, ..work(id, SEND, &[]) });
    client.qp.post_send(&unsignalled).unwrap();
    client.receive(11, &[]);
    client.receive(12, &[]);
    client.take_steps(&[Transition::Error]);
    let mut flushed = [(); 4].map(|()| client.next());
    flushed.sort_by_key(|done| done.id > 10);
    assert_eq!(flushed.map(|done| done.id), [1, 2, 11, 12]);
    assert_eq!(flushed.map(|done| done.status), [WorkStatus::FLUSHED; 4]);
    assert_eq!(client.run(SEND, &[]), WorkStatus::FLUSHED);
}

#[test]
fn reset_forgets_posted_work() {
    let (mut client, mut server) = pair();
    server.receive(1, &[]);
    server.take_steps(&[Transition::Reset]);
    server.connect(client.address, DEFAULTS);
    server.receive(2, &[]);
    assert_eq!(client.run(SEND, &[]), WorkStatus::SUCCESS);
    server.expect(2, WorkStatus::SUCCESS);
}

#[test]
fn queues_fill_up() {
    let (mut client, _server) = pair();
    // A device may round a depth up.
    let accepted = |post: &mut dyn FnMut() -> bool| (0..1000).take_while(|_| post()).count();
    let sends = accepted(&mut || client.qp.post_send(&[work(1, SEND, &[])]).is_ok());
    let receives =
        accepted(&mut || client.qp.post_recv(&[RecvWork { id: 1, scatter: &[] }]).is_ok());
    assert!((128..256).contains(&sends) && (128..256).contains(&receives), "{sends} {receives}");
}

#[test]
fn a_full_queue_is_not_blamed_on_locked_memory() {
    let (mut client, _server) = pair();
    let failure = client.qp.post_send(&[work(1, SEND, &[]); 1000]).unwrap_err();
    assert!(failure.message.contains("queue") && !failure.message.contains("ulimit"), "{failure}");
}

#[test]
fn requests_keep_to_their_queue_pair_s_shape() {
    let (mut client, _server) = pair();
    let buffer = Buffer::blank(&client.pd, 1, Access::LOCAL);
    let list = [buffer.whole()[0]; 20];
    assert!(client.qp.post_send(&[work(1, SEND, &list)]).is_err());
    assert!(client.qp.post_recv(&[RecvWork { id: 1, scatter: &list }]).is_err());
    let payload = Payload::Inline(&[0; 500]);
    assert!(client.qp.post_send(&[SendWork { payload, ..work(1, SEND, &[]) }]).is_err());
}

#[test]
fn shapes_keep_to_the_device_s_limits() {
    let end = Endpoint::server();
    let limits = end.device().info().limits;
    for shape in [
        QpShape { send_depth: limits.queue_depth + 1, ..SHAPE },
        QpShape { recv_depth: limits.queue_depth + 1, ..SHAPE },
        QpShape { send_sges: limits.sges + 1, ..SHAPE },
    ] {
        assert!(Qp::new(&end.pd, &end.cq, shape).is_err(), "{shape:?}");
    }
    assert!(Cq::new(end.device(), limits.cq_depth + 1, 0).is_err());
    assert!(Cq::new(end.device(), 0, 0).is_err());
}

#[test]
fn arming_gives_one_event_for_a_new_entry() {
    let (mut client, mut server) = pair();
    let mut deliver = |server: &mut Endpoint| {
        server.receive(1, &[]);
        assert_eq!(client.run(SEND, &[]), WorkStatus::SUCCESS);
    };
    for _ in 0..2 {
        server.cq.arm().unwrap();
        assert_eq!(server.events(Duration::ZERO), []);
        deliver(&mut server);
        assert_eq!(server.events(TEST_TIMEOUT), [Event::Completion(7)]);
        deliver(&mut server);
        (0..2).for_each(|_| _ = server.expect(1, WorkStatus::SUCCESS));
        assert_eq!(server.events(Duration::ZERO), []);
    }
}

#[test]
fn everything_is_destroyed_with_work_and_events_outstanding() {
    let (mut client, mut server) = pair();
    let devices = [client.device().clone(), server.device().clone()];
    server.cq.arm().unwrap();
    server.receive(1, &[]);
    assert_eq!(client.run(SEND, &[]), WorkStatus::SUCCESS);
    client.post(2, SEND, &[]);
    drop((client, server));
    for device in devices {
        assert_eq!((device.object_counts(), device.poisoned()), (ObjectCounts::default(), 0));
    }
}
