//! cuObject's and hipObject v3's tokens, their requests and their replies.

use rcgate::base::{Op, Result, Status};
use rcgate::wire::{HttpError, MemoryToken, TokenEndpoint, TokenOffer, TokenReply, TokenWire};

use crate::message::{Message, TOKEN};

const V3: &str = "00000000000000000000ffffc0000201:4705:00001234:00007f0000001000:0000000000001000";
const DC: &str =
    "00007f0000001000:00001000:00001234:0000:000042:1:00000000000000000000ffffc0000201";

fn parse(text: &str) -> Result<MemoryToken> {
    MemoryToken::parse(text.as_bytes())
}

fn described(text: &str) -> String {
    let MemoryToken { endpoint, addr, len, rkey } = parse(text).unwrap();
    let place = match endpoint {
        TokenEndpoint::V3(address) => address.to_string(),
        TokenEndpoint::Dc { gid, lid, target } => format!("{gid} {lid:x} {:x}", target.get()),
    };
    format!("{place} {:x} {addr:x} {len}", rkey.0)
}

fn with_field(token: &str, place: usize, value: &str) -> String {
    let mut fields: Vec<_> = token.split(':').collect();
    fields[place] = value;
    fields.join(":")
}

fn bytes<'a>(headers: &[(&'a str, &'a str)]) -> Vec<(&'a [u8], &'a [u8])> {
    headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect()
}

#[test]
fn the_vectors_are_read_and_written() {
    for (text, wanted) in [
        (V3, "192.0.2.1:18181 1234 7f0000001000 4096"),
        (
            "20010db8000000000000000000000005:ffff:ffffffff:0000000000000000:0000000000000001",
            "[2001:db8::5]:65535 ffffffff 0 1",
        ),
        (DC, "192.0.2.1 0 42 1234 7f0000001000 4096"),
        (
            "0102030405060708:01020304:01020304:0102:010203:1:0102030405060708090a0b0c0d0e0f10",
            "102:304:506:708:90a:b0c:d0e:f10 102 10203 1020304 102030405060708 16909060",
        ),
        (
            "00007f0000001000:ffff0000:00001234:0007:000042:0:00000000000000000000000000000000",
            ":: 7 42 1234 7f0000001000 4294901760",
        ),
    ] {
        assert_eq!(described(text), wanted);
        assert_eq!(parse(&format!(" {}\r\n", text.to_uppercase())).unwrap().to_string(), text);
    }
    let prefixed =
        "AMD:RC:3:00000000000000000000FFFFC6336407:0001:00000000:FFFFFFFE00000000:0000000100000000";
    assert_eq!(described(prefixed), "198.51.100.7:1 0 fffffffe00000000 4294967296");
    assert_eq!(parse(&format!("{DC}:00007f0000001000:0000000000001000")), parse(DC));
    assert!(described(&format!("{DC}:7f0000001800:800")).ends_with("7f0000001800 2048"));
}

#[test]
fn malformed_tokens_are_refused() {
    let zeros = |count| "0".repeat(count);
    let mut bad = vec![
        String::new(),
        format!("AMD:RC:3:{DC}"),
        format!("{V3}:0"),
        V3[..63].into(),
        DC[..48].into(),
    ];
    for (place, value) in [
        (1, "705"),
        (1, "0000"),
        (4, "1000"),
        (4, &zeros(16)),
        (0, &zeros(32)),
        (2, "0000123g"),
        (2, "0x001234"),
        (2, "+0001234"),
        (3, "fffffffffffff001"),
    ] {
        bad.push(with_field(V3, place, value));
    }
    for (place, value) in
        [(1, "1000"), (1, &zeros(8)), (5, "2"), (6, &zeros(31)), (0, "fffffffffffff001")]
    {
        bad.push(with_field(DC, place, value));
    }
    for suffix in ["1", "1:1:1", "7f0000001800:801", "7f0000000fff:1", "7f0000001000:0", ":1"] {
        bad.push(format!("{DC}:{suffix}"));
    }
    for text in bad {
        assert_eq!(parse(&text).map_err(|fault| fault.status), Err(Status::Arg), "{text}");
    }
}

#[test]
fn only_an_objects_get_or_put_with_one_known_token_is_served() {
    let read = |request: &str, headers: &[(&str, &str)]| {
        let (method, path) = request.split_once(' ').unwrap();
        let offer = TokenOffer::read(method.as_bytes(), path.as_bytes(), &bytes(headers));
        offer
            .map(|it| (it.op, it.token.wire(), it.header))
            .map_err(|it| HttpError::of_token(it.status).code)
    };
    let (dc, v3, dell) =
        (("X-Amz-Rdma-Token", DC), ("x-amz-rc-rdma-token", V3), ("x-rdma-info", DC));
    assert_eq!(
        read("GET /b/k?x-id=GetObject&versionId=1", &[dc]),
        Ok((Op::Get, TokenWire::Dc, c"x-amz-rdma-token"))
    );
    assert_eq!(
        read("PUT /b/k?uploadId=u&partNumber=2", &[v3]),
        Ok((Op::Put, TokenWire::V3, c"x-amz-rc-rdma-token"))
    );
    assert_eq!(
        read("PUT /b/k?", &[dell, ("Content-Length", " 0")]),
        Ok((Op::Put, TokenWire::Dc, c"x-rdma-info"))
    );
    assert_eq!(read("GET /b/k", &[(dc.0, V3)]), Ok((Op::Get, TokenWire::V3, c"x-amz-rdma-token")));
    assert!(
        read("PUT /b/k", &[dc, ("content-length", "36"), ("x-amz-decoded-content-length", "0")])
            .is_ok()
    );

    for request in [
        "POST /b/k",
        "DELETE /b/k",
        "GET /b/k?tagging",
        "GET /b/k?partNumber=1",
        "PUT /b/k?uploadId=u",
        "PUT /b/k?versionId=1",
        "GET /.hipobj-rc/ready",
    ] {
        assert_eq!(read(request, &[dc]), Err(501), "{request}");
    }
    let agent = ("X-Amz-Rdma-Agent", " cuObj");
    assert!(read("PUT /b/k", &[agent, dc, ("x-amz-tagging", "rc:stage=1")]).is_ok());
    assert_eq!(read("PUT /b/k", &[agent]), Err(501));
    for other in [
        ("x-amz-copy-source", "/b/j"),
        ("x-scal-rdma", "1"),
        ("x-cuobj-rdma-descr", DC),
        (agent.0, "other"),
    ] {
        assert_eq!(read("PUT /b/k", &[dc, other]), Err(501), "{other:?}");
    }
    for token in [TOKEN, &format!("{TOKEN}:1:1"), "rc:1", "1:2:ofi1:3"] {
        assert_eq!(read("PUT /b/k", &[(dc.0, token)]), Err(501), "{token}");
    }
    let malformed: [&[_]; 7] = [
        &[(dc.0, "")],
        &[dc, dc],
        &[dc, v3],
        &[(v3.0, DC)],
        &[(dell.0, V3)],
        &[dc, ("content-length", "1")],
        &[dc, ("transfer-encoding", "chunked")],
    ];
    for headers in malformed {
        assert_eq!(read("PUT /b/k", headers), Err(400), "{headers:?}");
    }
}

#[test]
fn replies_are_written_as_each_client_reads_them() {
    let written = |wire, code| {
        Message::written(|writer| TokenReply { code, bytes: 4096 }.write(wire, writer))
    };
    assert_eq!(
        written(TokenWire::V3, 206),
        Message::default().plus("x-amz-rc-rdma-reply", "206:0000000000001000")
    );
    assert_eq!(
        written(TokenWire::Dc, 200),
        Message::default()
            .with("reply", "200")
            .with("bytes-transferred", "4096")
            .with("bytes", "4096")
    );

    let verdict = |op, token, code, headers: &[(&str, &str)]| {
        let reply = TokenReply::read(op, &parse(token).unwrap(), code, &bytes(headers));
        reply.map(|reply| reply.bytes).map_err(|fault| fault.status)
    };
    let v3 = |reply| verdict(Op::Get, V3, 200, &[("x-amz-rc-rdma-reply", reply)]);
    assert_eq!(
        ["200:0000000000001000", "204:0000000000001000", "206:0000000000001000"].map(v3),
        [Ok(4096); 3]
    );
    assert_eq!(v3("200:0000000000000fff"), Err(Status::Short));
    for reply in [
        "501:0000000000000000",
        "200:1000",
        "99:0000000000001000",
        "600:0000000000001000",
        "200",
        "",
    ] {
        assert_eq!(v3(reply), Err(Status::Wire), "{reply}");
    }
    let dc = |op, count| {
        verdict(
            op,
            DC,
            200,
            &[("x-amz-rdma-reply", "200"), ("x-amz-rdma-bytes-transferred", count)],
        )
    };
    assert_eq!([dc(Op::Get, "0"), dc(Op::Get, "7"), dc(Op::Put, "4096")], [Ok(0), Ok(7), Ok(4096)]);
    assert_eq!([dc(Op::Get, "4097"), dc(Op::Put, "7"), dc(Op::Put, "0")], [Err(Status::Short); 3]);
    assert_eq!(verdict(Op::Put, DC, 200, &[]), Err(Status::Wire));
    assert_eq!(verdict(Op::Get, DC, 200, &[("x-amz-rdma-reply", "501")]), Err(Status::Declined));
}
