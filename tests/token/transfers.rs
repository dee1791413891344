//! The bytes move, in whatever windows the gateway chooses.

use std::thread;

use rcgate::base::Principal;

use crate::prelude::*;

#[test]
fn every_size_arrives_and_nothing_beside_it_changes() {
    let rig = Setup { region_bytes: 10 << 20, ..Setup::default() }.open();
    for kind in kinds() {
        for size in [1, 4095, 4097, 70_000, (9 << 20) + 1] {
            rig.region.area().write(0, &vec![0xa5; 4099 + size + 99]).unwrap();
            Exchange::new(&rig, kind, size).serve(&rig).unwrap();
            for (start, len) in [(0, 4099), (4099 + size, 99)] {
                let untouched = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0xa5);
                assert!(rig.region.area().with_copy(start, len, untouched).unwrap());
            }
        }
    }
    let tokens = rig.server.stats().tokens;
    assert_eq!((tokens.open, tokens.ended[0]), (0, 5 * kinds().count() as u64));
}

#[test]
fn windows_go_in_any_order_and_many_at_once() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    for kind in kinds() {
        let exchange = Exchange::new(&rig, kind, 100 * 1001);
        let mut windows: Vec<_> = (0..100).map(|n| exchange.window(n * 1001, 1001)).collect();
        random.shuffle(&mut windows);
        let transfer = rig.server.open_token(&exchange.request).unwrap();
        let (order, ended) = mpsc::channel();
        for (number, some) in windows[1..].chunks(3).enumerate() {
            let order = order.clone();
            let wait = Wait::Start(Box::new(move |result| order.send((number, result)).unwrap()));
            transfer.move_windows(some, wait).unwrap();
        }
        refused(transfer.finish(&[], Wait::Block), Status::State, "is in no window");
        transfer.finish(&windows[..1], Wait::Block).unwrap();
        assert!(exchange.received(&rig) == exchange.bytes);
        assert!(ended.iter().take(33).eq((0..33).map(|number| (number, Ok(())))));
        refused(transfer.move_windows(&windows[..1], Wait::Block), Status::State, "has finished");
    }
}

#[test]
fn an_object_streams_through_one_small_buffer() {
    const STEP: usize = 10_000;
    let rig = Rig::new();
    for kind in kinds() {
        let exchange = Exchange::new(&rig, kind, 25 * STEP);
        let transfer = rig.server.open_token(&exchange.request).unwrap();
        let start = transfer.borrow(STEP as u64).unwrap();
        // SAFETY: the buffer is ours until it is released, and no window is under way meanwhile.
        #[allow(unsafe_code)]
        let buffer = || unsafe { std::slice::from_raw_parts_mut(start as *mut u8, STEP) };
        for (number, part) in exchange.bytes.chunks(STEP).enumerate() {
            if kind.1 == Get {
                buffer().copy_from_slice(part);
            }
            let local = LocalMemory::Staged { start, len: STEP as u64 };
            transfer
                .move_windows(&[Window { offset: (number * STEP) as u64, local }], Wait::Block)
                .unwrap();
            assert!(buffer() == part);
        }
        transfer.finish(&[], Wait::Block).unwrap();
        assert!(kind.1 == Put || exchange.received(&rig) == exchange.bytes);
        assert_eq!(rig.server.stats().staged_bytes, STEP as u64);
        transfer.release(start).unwrap();
        refused(transfer.release(start), Status::Arg, "not a buffer");
        assert_eq!(rig.server.stats().staged_bytes, 0);
    }
}

#[test]
fn a_bad_window_is_refused_and_the_transfer_goes_on() {
    let rig = Rig::new();
    let exchange = Exchange::new(&rig, kinds().next().unwrap(), 100);
    let transfer = rig.server.open_token(&exchange.request).unwrap();
    let start = transfer.borrow(10).unwrap();
    let refuses = |window, naming| {
        refused(
            transfer.move_windows(&[exchange.window(0, 1), window], Wait::Block),
            Status::Arg,
            naming,
        )
    };
    refuses(Window { offset: 1, ..exchange.window(0, 100) }, "does not fit");
    refuses(Window { offset: u64::MAX, ..exchange.window(0, 2) }, "does not fit");
    for (start, len) in [(start + 1, 10), (start - 1, 2), (start + 11, 0)] {
        refuses(
            Window { offset: 0, local: LocalMemory::Staged { start, len } },
            "not inside a buffer",
        );
    }
    assert_eq!(exchange.received(&rig), [0; 100]);
    transfer.finish(exchange.whole(), Wait::Block).unwrap();
}

#[test]
fn the_buffer_must_suit_the_object_as_each_wire_has_it() {
    let rig = Rig::new();
    for wire in wires() {
        let exchange = Exchange::new(&rig, (wire, Get), 100);
        let open = |size| rig.server.open_token(&TokenRequest { size, ..exchange.request });
        refused(open(101), Status::Short, "100 bytes");
        for size in [60, 0] {
            let Ok(transfer) = open(size) else {
                assert_eq!(wire, TokenWire::V3);
                continue;
            };
            assert_eq!(wire, TokenWire::Dc);
            transfer.finish(&[exchange.window(0, size as usize)], Wait::Block).unwrap();
            assert_eq!(exchange.received(&rig), [&exchange.bytes[..60], &[0; 40]].concat());
        }
    }
}

#[test]
fn a_warm_request_calls_no_control_verb_on_any_thread() {
    let rig = Rig::new();
    for kind in kinds() {
        let exchange = Exchange::new(&rig, kind, 4096);
        exchange.serve(&rig).unwrap();
        let mut before = 0;
        eventually("the pools rest", || {
            thread::sleep(std::time::Duration::from_millis(50));
            let now = rig.faults.script().calls.len();
            std::mem::replace(&mut before, now) == now
        });
        (0..50).for_each(|_| exchange.serve(&rig).unwrap());
        assert_eq!(rig.faults.script().calls[before..], []);
    }
}

#[test]
fn many_principals_and_threads_keep_their_bytes_apart() {
    let rig = Rig::new();
    thread::scope(|scope| {
        for user in 0..6 {
            let rig = &rig;
            scope.spawn(move || {
                for (turn, kind) in kinds().collect::<Vec<_>>().repeat(4).into_iter().enumerate() {
                    let who = Principal([user as u8 / 2; 32]);
                    Exchange::at(rig, who, kind, user << 17, 1 + turn * 7001)
                        .unwrap()
                        .serve(rig)
                        .unwrap();
                }
            });
        }
    });
}

#[test]
fn a_client_exposes_only_what_a_transfer_needs_and_only_while_it_lasts() {
    let rig = Rig::new();
    for (wire, op) in kinds() {
        let mut exchange = Exchange::new(&rig, (wire, op), 100);
        let honest = exchange.request;
        let shifted =
            |by| MemoryToken { addr: honest.token.addr.wrapping_add_signed(by), ..honest.token };
        for request in [
            TokenRequest { op: if op == Get { Put } else { Get }, ..honest },
            TokenRequest { token: shifted(1), ..honest },
            TokenRequest { token: shifted(-1), ..honest },
        ] {
            exchange.request = request;
            refused(exchange.serve(&rig), Status::Wire, "IBV_WC_REM_");
        }
        exchange.request = honest;
        exchange.serve(&rig).unwrap();
        exchange.exposed.revoke().unwrap();
        // On mlx5 this one gets the same rkey.
        let _next = rig.client.expose(wire, op, 4099, 100).unwrap();
        refused(exchange.serve(&rig), Status::Wire, "IBV_WC_REM_");
    }
    let script = rig.faults.script();
    assert!(script.exposed_pds.is_disjoint(&script.private_pds));
}
