"""The SDKs that send memory tokens: what each puts in a request, and what it takes for success."""
import atexit
import http.client
import mmap
import os
import re
import socket
import subprocess

from signing import dial, signed_head

DEVICE = os.environ["TEST_CLIENT_DEVICE"]
IS_DC = DEVICE.startswith("mlx5")
# The second device's, in scripts/connectx and scripts/softroce.
ADDRESS = "127.0.0.2" if IS_DC else "192.0.2.2"
GID = "00000000000000000000ffff" + socket.inet_aton(ADDRESS).hex()


class Endpoint:
    """A process that has registered `buffer`."""

    def __init__(self, size, port=0, **variables):
        file = os.memfd_create("buffer")
        os.ftruncate(file, size)
        self.buffer = mmap.mmap(file, size)
        command = ["gateway-dc-target", DEVICE] if IS_DC else ["gateway-cm-listener", ADDRESS, str(port)]
        self.process = subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, env=os.environ | variables)
        atexit.register(self.process.kill)
        os.close(file)
        self.address, self.rkey, self.place = (int(it, 16) for it in self.process.stdout.readline().split())

    def token(self, size, offset=0, rkey=None):
        start, rkey = self.address + offset, rkey or self.rkey
        if IS_DC:
            return f"{start:016x}:{size:08x}:{rkey:08x}:0000:{self.place:06x}:1:{GID}"
        return f"{GID}:{self.place:04x}:{rkey:08x}:{start:016x}:{size:016x}"

    def kill(self):
        """Returns how many connections it was asked for."""
        self.process.kill()
        self.process.wait()
        return self.process.stdout.read().count(b"called")


def send(method, path, headers=(), body=b"", unsigned="", source=None, **signing):
    head, _ = signed_head(method, path, headers, **signing)
    peer = dial(source)
    length = f"content-length:{len(body)}\r\n" if method != "GET" else ""
    peer.sendall(head + f"{unsigned}{length}\r\n".encode() + body)
    return peer


def receive(peer):
    with peer:
        peer.settimeout(600)
        reply = http.client.HTTPResponse(peer)
        reply.begin()
        reply.body = reply.read()
    reply.summary = (reply.status, reply.getheaders(), reply.body[:400])
    return reply


def request(*arguments, **options):
    return receive(send(*arguments, **options))


class Client:
    header = "x-amz-rdma-token"
    query = ""
    always_sends_range = False
    own_headers = {}

    def dress(self, token):
        return token

    def move(self, method, path, token, size, headers=()):
        """Returns the reply, which this client has taken for success."""
        headers = {self.header: self.dress(token), **self.own_headers, **dict(headers)}
        if method == "GET" and self.always_sends_range:
            headers.setdefault("range", f"bytes=0-{size - 1}")
        if self.query:
            path += f"{'&' if '?' in path else '?'}{self.query}={method.title()}Object"
        reply = request(method, path, headers)
        reply.code = reply.getheader("x-amz-rdma-reply")
        reply.count = reply.getheader("x-amz-rdma-bytes-transferred")
        accepts = self.accepts_put if method == "PUT" else self.accepts_get
        assert accepts(reply, size), (type(self).__name__, reply.summary)
        assert reply.getheader("content-length") == "0" and reply.getheader("etag"), reply.summary
        return reply


class Minio(Client):
    def accepts_put(self, reply, size):
        return (reply.status == 200 and reply.getheader("etag")) or reply.code in ("200", "204")

    def accepts_get(self, reply, size):
        return reply.code in ("200", "206") and int(reply.count) == size


class OlderMinio(Minio):
    def dress(self, token):
        address, size = token.split(":")[:2]
        return f"{token}:{address}:{int(size, 16):016x}"


class Nixl(Client):
    query = "x-id"

    def accepts_put(self, reply, size):
        return reply.status == 200 and reply.getheader("etag")

    def accepts_get(self, reply, size):
        return reply.code in ("200", "206")


class NixlDell(Nixl):
    header = "x-rdma-info"
    always_sends_range = True

    def accepts_put(self, reply, size):
        return reply.status // 100 == 2

    accepts_get = accepts_put


class LmCache(Client):
    header = "x-rdma-info"

    def accepts_put(self, reply, size):
        return reply.status in (200, 201) and reply.code == "200"

    def accepts_get(self, reply, size):
        return reply.status in (200, 206) and reply.code == "200"


class NooBaa(Client):
    own_headers = {"x-amz-rdma-agent": "cuobj"}

    def accepts_put(self, reply, size):
        return reply.code in ("200", "206") and reply.getheader("x-amz-rdma-bytes") == str(size)

    accepts_get = accepts_put


class Versity(Client):
    def accepts_put(self, reply, size):
        return reply.code in ("200", "204") and reply.count == str(size)

    def accepts_get(self, reply, size):
        return reply.code in ("200", "204", "206") and reply.count == str(size)


class HipObject(Client):
    header = "x-amz-rc-rdma-token"

    def accepts_put(self, reply, size):
        verdict = re.fullmatch("20[046]:([0-9a-f]{16})", reply.getheader("x-amz-rc-rdma-reply", ""))
        return verdict and int(verdict[1], 16) == size

    accepts_get = accepts_put


class HipObjectOtherHeader(HipObject):
    header = "x-amz-rdma-token"


class VersityV3(HipObject):
    def dress(self, token):
        return "AMD:RC:3:" + token.upper()


DC_CLIENTS = [Versity(), Minio(), OlderMinio(), Nixl(), NixlDell(), LmCache(), NooBaa()]
V3_CLIENTS = [HipObject(), HipObjectOtherHeader(), VersityV3()]
# The first is the strictest.
CLIENTS = DC_CLIENTS if IS_DC else V3_CLIENTS
