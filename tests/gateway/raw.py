"""raw.py URL ROOT: what curl cannot send, on bare sockets. The gateway's timeout is 1 s."""
import base64
import pathlib
import random
import socket
import sys
import time
import zlib

from signing import dial, sha256, sign, signed_head

BUCKET = pathlib.Path(sys.argv[2], "bucket")


def exchange(request):
    with dial() as peer:
        peer.sendall(request)
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read()


def expect(part, request):
    reply = exchange(request)
    assert part in reply, (part, reply[:600])


def aws_chunked_put(data, form, spoil=lambda body: body, crc=None):
    signed, has_trailer = "HMAC" in form, "TRAILER" in form
    headers = {"content-encoding": "aws-chunked", "x-amz-decoded-content-length": len(data)}
    if has_trailer:
        headers["x-amz-trailer"] = "x-amz-checksum-crc32"
    head, signature = signed_head("PUT", "/bucket/chunked", headers, "STREAMING-" + form)
    body, sizes = b"", random.Random(1)
    for_crc = data
    while True:
        size = sizes.choice([1, 100, 65536, 700000])
        chunk, data = data[:size], data[size:]
        signature = sign("-PAYLOAD", signature, sha256(b""), sha256(chunk))
        body += f"{len(chunk):x}{';chunk-signature=' + signature if signed else ''}\r\n".encode()
        if not chunk:
            break
        body += chunk + b"\r\n"
    if has_trailer:
        trailer = b"x-amz-checksum-crc32:" + (crc or base64.b64encode(zlib.crc32(for_crc).to_bytes(4, "big")))
        body += trailer + b"\r\n"
        if signed:
            body += f"x-amz-trailer-signature:{sign('-TRAILER', signature, sha256(trailer + bytes([10])))}\r\n".encode()
    body = spoil(body + b"\r\n")
    return head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)


def aws_chunked_bodies():
    data = random.Random(1).randbytes(3 << 20)
    for form in "UNSIGNED-PAYLOAD-TRAILER", "AWS4-HMAC-SHA256-PAYLOAD", "AWS4-HMAC-SHA256-PAYLOAD-TRAILER":
        for stored in b"", data:
            expect(b"HTTP/1.1 200", aws_chunked_put(stored, form))
            assert (BUCKET / "chunked").read_bytes() == stored
        for spoil in (
            lambda body: body.replace(b"!", b"?", 1),
            lambda body: body[: len(body) // 2],
            lambda body: b"f" * 300 + body,
            lambda body: b"ffffffffffffffff\r\n" + body,
            lambda body: body + b"x-amz-checksum-sha1:AAAA\r\n",
        ):
            expect(b"HTTP/1.1 4", aws_chunked_put(b"!" * 1000, form, spoil))
        if "TRAILER" in form:
            expect(b"BadDigest", aws_chunked_put(b"garbled", form, crc=b"AAAAAA=="))
        assert (BUCKET / "chunked").read_bytes() == data
    assert b"aws-chunked" not in exchange(signed_head("HEAD", "/bucket/chunked")[0] + b"\r\n")


def malformed_requests():
    put = signed_head("PUT", "/bucket/never")[0]
    expect(b"HTTP/1.1 403", b"PUT /bucket/" + b"a" * 8000 + b" HTTP/1.1\r\n\r\n")
    expect(b"over 32 KiB", b"PUT /bucket/" + b"a" * 100000)
    expect(b"over 32 KiB", put + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"a" * (1 << 20))
    expect(b"over 256 headers", put + b"a:\r\n" * 300 + b"\r\n")
    expect(b"not valid HTTP", b"\x16\x03\x01 hello\r\n\r\n")
    expect(b"not valid HTTP", put + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab")
    expect(b"not valid HTTP", put + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
    expect(b"can only be chunked", put + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n")
    expect(b"trailers are served only", put + b"Transfer-Encoding: chunked\r\n\r\n0\r\nContent-MD5: a\r\n\r\n")
    expect(b"given twice", put + b"If-Match: a\r\nIf-Match: b\r\n\r\n")
    assert not (BUCKET / "never").exists()


def requests_on_one_connection():
    get = signed_head("GET", "/bucket/chunked")[0] + b"\r\n"
    assert exchange(get * 3).count(b"HTTP/1.1 200") == 3
    # A refused body is not a request.
    assert b"HTTP/1.1 200" not in exchange(b"PUT /bucket/k HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(get), get))


def slow_clients():
    # More than the gateway has descriptors for.
    idle = [dial() for _ in range(300)]
    expect(b"HTTP/1.1 200", signed_head("HEAD", "/bucket")[0] + b"\r\n")
    stalled = dial()
    stalled.sendall(signed_head("PUT", "/bucket/never")[0] + b"Content-Length: 9\r\n\r\ncut")
    for peer in *idle, stalled:
        assert peer.recv(1) == b""
    dripping = dial()
    try:
        for _ in range(300):
            dripping.sendall(b"G")
            time.sleep(0.1)
    except ConnectionError:
        return
    raise AssertionError("a head that never ends was not cut off")


aws_chunked_bodies()
malformed_requests()
requests_on_one_connection()
slow_clients()
