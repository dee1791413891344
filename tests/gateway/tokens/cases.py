"""cases.py URL ROOT PID LARGEST: token clients against the gateway that has that process id."""
import base64
import contextlib
import hashlib
import os
import pathlib
import random
import re
import select
import signal
import socket
import sys
import time
import zlib

from clients import ADDRESS, CLIENTS, IS_DC, Endpoint, LmCache, receive, request, send

ROOT, GATEWAY, LARGEST = pathlib.Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
BUCKET, KIB, MIB = ROOT / "bucket", 1 << 10, 1 << 20
CLIENT, HEADER = CLIENTS[0], CLIENTS[0].header
GUARD = b"\xa5"
noise = random.Random(17).randbytes
end = Endpoint(6 * MIB)


def until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def drafts():
    return list(ROOT.glob(".rcgate/" + "?" * 32))


def drafted():
    with contextlib.suppress(FileNotFoundError):
        return sum(draft.stat().st_size for draft in drafts())
    return 0


def refused(reply, status, text):
    assert reply.status == status and text.encode() in reply.body, reply.summary
    told = {name: value for name, value in reply.getheaders() if "rdma" in name}
    assert told.get("x-amz-rdma-reply") == "501" if status == 501 else not told, reply.summary
    assert not drafts() and (BUCKET / "kept").read_bytes() == b"old bytes"


def put(client, path, data, headers=(), at=None):
    at = at or end
    at.buffer[3:3 + len(data)] = data
    return client.move("PUT", path, at.token(len(data), 3), len(data), headers)


def get(client, path, wanted, headers=(), room=0, at=None):
    at, size = at or end, len(wanted)
    at.buffer[:size + room + 2] = GUARD * (size + room + 2)
    reply = client.move("GET", path, at.token(size + room, 1), size, headers)
    assert at.buffer[:size + room + 2] == GUARD + wanted + GUARD * (room + 1)
    return reply


def round_trip(client, size, at=None):
    data = noise(size)
    stored = put(client, "/bucket/object", data, at=at)
    assert (BUCKET / "object").read_bytes() == data
    assert get(client, "/bucket/object", data, at=at).getheader("etag") == stored.getheader("etag")
    return data


def every_client_moves_objects_and_ranges():
    for client in CLIENTS:
        round_trip(client, 1)
        data = round_trip(client, 70001)
        if not isinstance(client, LmCache):
            reply = get(client, "/bucket/object", data[5:4101], {"range": "bytes=5-4100"})
            assert (reply.status, reply.getheader("content-range")) == (206, "bytes 5-4100/70001")


def sizes_and_ranges_across_windows():
    for size in 4096, 2 * MIB, 2 * MIB + 1, 5 * MIB - 1:
        data = round_trip(CLIENT, size)
    get(CLIENT, "/bucket/object?versionId=null", data[1000000:], {"range": "bytes=1000000-9999999"})
    get(CLIENT, "/bucket/object", data[-7:], {"range": "bytes=-7"})


def a_buffer_must_suit_its_object():
    (BUCKET / "empty").touch()
    end.buffer[:10] = GUARD * 10
    misfits = [("kept", 8)] if IS_DC else [("kept", 8), ("kept", 10), ("empty", 1)]
    for key, size in misfits:
        refused(request("GET", f"/bucket/{key}", {HEADER: end.token(size)}), 400, "InvalidRequest")
    assert end.buffer[:10] == GUARD * 10
    if IS_DC:
        get(CLIENT, "/bucket/kept", b"old bytes", room=100)
        get(CLIENT, "/bucket/empty", b"", room=100)


def parts_go_either_way():
    created = request("POST", "/bucket/whole?uploads=")
    upload = re.search("<UploadId>(.*)</UploadId>", created.body.decode())[1]
    parts, listing = [noise(5 * MIB), noise(5 * MIB), noise(9)], ""
    for number, data in enumerate(parts, 1):
        path = f"/bucket/whole?partNumber={number}&uploadId={upload}"
        reply = request("PUT", path, body=data) if number == 2 else put(CLIENTS[-1], path, data)
        listing += f"<Part><PartNumber>{number}</PartNumber><ETag>{reply.getheader('etag')}</ETag></Part>"
    listing = f"<CompleteMultipartUpload>{listing}</CompleteMultipartUpload>"
    assert request("POST", f"/bucket/whole?uploadId={upload}", body=listing.encode()).status == 200
    assert (BUCKET / "whole").read_bytes() == b"".join(parts)
    refused(request("PUT", path, {HEADER: end.token(9)}), 404, "NoSuchUpload")


def checksums_cover_the_bytes_that_were_read():
    def crc32(data):
        return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()

    put(CLIENT, "/bucket/object", b"123456789", {"x-amz-checksum-crc64nvme": "rosUhgp5mIg="})
    data = noise(2 * MIB + 1)
    reply = put(CLIENT, "/bucket/object", data, {"x-amz-checksum-crc32": crc32(data)})
    assert reply.getheader("x-amz-checksum-crc32") == crc32(data)
    token = {HEADER: end.token(len(data), 3)}
    # What AWS's SDKs send by default.
    refused(request("PUT", "/bucket/kept", token | {"x-amz-checksum-crc32": crc32(b"")}), 400, "BadDigest")
    framed = {"content-encoding": "aws-chunked", "x-amz-decoded-content-length": 0, "x-amz-trailer": "x-amz-checksum-crc32"}
    body = f"0\r\nx-amz-checksum-crc32:{crc32(b'')}\r\n\r\n".encode()
    refused(request("PUT", "/bucket/kept", token | framed, body, payload="STREAMING-UNSIGNED-PAYLOAD-TRAILER"), 400, "BadDigest")
    assert request("PUT", "/bucket/hashed", token, payload=hashlib.sha256().hexdigest()).status == 200
    assert (BUCKET / "hashed").read_bytes() == data


def conditions_and_metadata_hold():
    etag = put(CLIENT, "/bucket/new", b"new bytes", {"if-none-match": "*", "x-amz-meta-a": "b"}).getheader("etag")
    assert get(CLIENT, "/bucket/new", b"new bytes", {"if-match": etag}).getheader("x-amz-meta-a") == "b"
    end.buffer[:9] = GUARD * 9
    token = {HEADER: end.token(9)}
    refused(request("GET", "/bucket/new", token | {"if-none-match": etag}), 304, "")
    refused(request("GET", "/bucket/kept", token | {"if-match": etag}), 412, "PreconditionFailed")
    refused(request("PUT", "/bucket/kept", token | {"if-none-match": "*"}), 412, "PreconditionFailed")
    refused(request("GET", "/bucket/kept", token | {"range": "bytes=9-17"}), 416, "InvalidRange")
    refused(request("GET", "/bucket/missing", token), 404, "NoSuchKey")
    refused(request("PUT", "/missing/key", token), 404, "NoSuchBucket")
    assert end.buffer[:9] == GUARD * 9


def bad_tokens_are_refused():
    token = end.token(9)
    for method in "GET", "PUT":
        for headers in {HEADER: token[:-1]}, {HEADER: ""}, {HEADER: token, "x-rdma-info": token}:
            refused(request(method, "/bucket/kept", headers), 400, "InvalidArgument")
        twice = f"x-rdma-info:{token}\r\n" * 2
        refused(request(method, "/bucket/kept", unsigned=twice), 400, "InvalidArgument")
        for name in {client.header for client in CLIENTS}:
            refused(request(method, "/bucket/kept", unsigned=f"{name}:{token}\r\n"), 403, "is not signed")
    refused(request("PUT", "/bucket/kept", {HEADER: token}, b"a body..."), 400, "InvalidArgument")


def what_is_not_served_is_declined():
    token = end.token(9)
    for headers in {"x-amz-rdma-token": "01" * 44}, {"x-cuobj-rdma-descr": token}, {HEADER: token, "x-amz-copy-source": "/bucket/new"}:
        refused(request("PUT", "/bucket/kept", headers), 501, "NotImplemented")
    for method, path in ("PUT", "/bucket/kept?tagging="), ("DELETE", "/bucket/kept"), ("PUT", "/bucket"):
        refused(request(method, path, {HEADER: token}), 501, "NotImplemented")
    reply = request("GET", "/bucket/kept", {"x-amz-rdma-token": "01" * 44})
    assert (reply.status, reply.getheader("x-amz-rdma-reply"), reply.body) == (200, "501", b"old bytes")


def a_token_must_name_its_sender():
    other = Endpoint(9)
    token = {HEADER: other.token(9)}
    refused(request("PUT", "/bucket/kept", token, source="192.0.2.1"), 501, "token_networks")
    for _ in range(3):
        assert request("GET", "/bucket/kept", token, source=ADDRESS).status == 200
    assert other.buffer[:] == b"old bytes" and other.kill() == 1


def failed(reply, fallback):
    """`fallback` is the key whose bytes must be the body, or None for an error."""
    if fallback:
        assert (reply.status, reply.getheader("x-amz-rdma-reply")) == (200, "501")
        assert reply.body == (BUCKET / fallback).read_bytes()
    else:
        refused(reply, 502, "RdmaTransferFailed")


def can_fall_back(method, header):
    return method == "GET" and header == "x-amz-rdma-token"


def both_ways_fail(token):
    for method in "GET", "PUT":
        for header in {client.header for client in CLIENTS}:
            failed(request(method, "/bucket/kept", {header: token}), "kept" if can_fall_back(method, header) else None)


def a_wrong_key_or_range_fails_one_request():
    both_ways_fail(end.token(9, rkey=end.rkey ^ 0x100000))
    round_trip(CLIENT, 9)
    # Its first window is inside the registration.
    refused(request("PUT", "/bucket/kept", {HEADER: end.token(5 * MIB, 3 * MIB)}), 502, "RdmaTransferFailed")
    round_trip(CLIENT, 9)


def a_client_dies_or_restarts_between_requests():
    first = Endpoint(16)
    round_trip(CLIENT, 9, first)
    first.kill()
    second = Endpoint(16, first.place)
    round_trip(CLIENT, 9, second)
    second.kill()
    both_ways_fail(second.token(9))
    round_trip(CLIENT, 9, Endpoint(16, first.place))


def is_running(thread):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return ") T " not in (thread / "stat").read_text()
    return False


def pause(pid):
    """Returns once every thread has stopped, which is some time after the signal is sent."""
    os.kill(pid, signal.SIGSTOP)
    until(lambda: not any(map(is_running, pathlib.Path(f"/proc/{pid}/task").iterdir())))


def a_client_dies_or_stalls_while_it_is_dialled():
    connect_request = "4"
    both_ways_fail(Endpoint(9, DIE_AT=connect_request).token(9))
    stalled = Endpoint(16)
    pause(stalled.process.pid)
    waiting = send("PUT", "/bucket/kept", {HEADER: stalled.token(9)})
    get(CLIENT, "/bucket/kept", b"old bytes")
    refused(receive(waiting), 502, "RdmaTransferFailed")
    stalled.process.send_signal(signal.SIGCONT)
    round_trip(CLIENT, 9, stalled)


def interrupt(method, act, fallback=None):
    """Calls `act(endpoint, socket)` with the gateway stopped partway through a transfer."""
    size = (64 if IS_DC else 16) * MIB
    victim = Endpoint(size)
    with open(BUCKET / "long", "wb") as file:
        for offset in 0, size // 2, size - 1:
            os.pwrite(file.fileno(), b"x", offset)
    peer = send(method, "/bucket/long" if method == "GET" else "/bucket/kept", {HEADER: victim.token(size)})
    until(lambda: victim.buffer[0] or drafted() or select.select([peer], [], [], 0)[0])
    pause(int(GATEWAY))
    if not (0 < drafted() < size // 2 if method == "PUT" else victim.buffer[size // 2] == 0):
        # On a busy machine the transfer can outrun this process.
        os.kill(int(GATEWAY), signal.SIGCONT)
        assert receive(peer).status == 200
        victim.kill()
        (BUCKET / "kept").write_bytes(b"old bytes")
        return interrupt(method, act, fallback)
    act(victim, peer)
    os.kill(int(GATEWAY), signal.SIGCONT)
    failed(receive(peer), fallback)
    assert victim.buffer[-1] == 0
    victim.kill()
    round_trip(CLIENT, 9, Endpoint(16, victim.place))


def a_client_dies_or_gives_up_partway():
    for method in "GET", "PUT":
        interrupt(method, lambda victim, peer: victim.kill(), "long" if can_fall_back(method, HEADER) else None)
        interrupt(method, lambda victim, peer: peer.shutdown(socket.SHUT_WR))


def the_largest_object_takes_little_memory():
    large, block = Endpoint(LARGEST), noise(MIB - 3)
    pieces = [slice(start, min(start + len(block), LARGEST)) for start in range(0, LARGEST, len(block))]

    def wanted(piece):
        return (piece.start.to_bytes(8, "little") + block)[:piece.stop - piece.start]

    for piece in pieces:
        large.buffer[piece] = wanted(piece)
    CLIENT.move("PUT", "/bucket/large", large.token(LARGEST), LARGEST)
    with open(BUCKET / "large", "rb") as file:
        for piece in pieces:
            assert file.read(len(block)) == wanted(piece)
            large.buffer[piece] = GUARD * (piece.stop - piece.start)
    CLIENT.move("GET", "/bucket/large", large.token(LARGEST), LARGEST)
    assert all(large.buffer[piece] == wanted(piece) for piece in pieces)
    peak = int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc", GATEWAY, "status").read_text())[1])
    print(f"with {LARGEST} bytes, the gateway's resident memory peaked at {peak} KiB")
    assert peak < 128 * KIB


CASES = [
    every_client_moves_objects_and_ranges,
    sizes_and_ranges_across_windows,
    a_buffer_must_suit_its_object,
    parts_go_either_way,
    checksums_cover_the_bytes_that_were_read,
    conditions_and_metadata_hold,
    bad_tokens_are_refused,
    what_is_not_served_is_declined,
    a_wrong_key_or_range_fails_one_request,
    a_client_dies_or_restarts_between_requests,
    a_client_dies_or_gives_up_partway,
    the_largest_object_takes_little_memory,
]
# DC has no dial, and the simulated card has only loopback addresses, which may name one another.
if not IS_DC:
    CASES += [a_client_dies_or_stalls_while_it_is_dialled, a_token_must_name_its_sender]

(BUCKET / "kept").write_bytes(b"old bytes")
for case in CASES:
    began = time.monotonic()
    case()
    print(f"{case.__name__}: {time.monotonic() - began:.1f} s", flush=True)
