"""SigV4 on bare sockets, for the gateway whose URL is the program's first argument."""
import hashlib
import hmac
import os
import socket
import sys
import time

HOST = sys.argv[1].removeprefix("http://")
NOW = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
SCOPE = f"{NOW[:8]}/us-east-1/s3/aws4_request"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def sign(kind, *lines):
    key = ("AWS4" + os.environ["AWS_SECRET_ACCESS_KEY"]).encode()
    for step in *SCOPE.split("/"), "\n".join(["AWS4-HMAC-SHA256" + kind, NOW, SCOPE, *lines]):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


def signed_head(method, path, headers=(), payload="UNSIGNED-PAYLOAD"):
    """Returns the signature too. The blank line is left to the caller."""
    headers = sorted({"host": HOST, "x-amz-date": NOW, "x-amz-content-sha256": payload, **dict(headers)}.items())
    names = ";".join(name for name, _ in headers)
    lines = "".join(f"{name}:{value}\n" for name, value in headers)
    resource, _, query = path.partition("?")
    signature = sign("", sha256(f"{method}\n{resource}\n{query}\n{lines}\n{names}\n{payload}".encode()))
    claim = f"Credential={os.environ['AWS_ACCESS_KEY_ID']}/{SCOPE},SignedHeaders={names},Signature={signature}"
    head = f"{method} {path} HTTP/1.1\n{lines}authorization:AWS4-HMAC-SHA256 {claim}\n"
    return head.replace("\n", "\r\n").encode(), signature


def dial(source=None):
    host, port = HOST.split(":")
    return socket.create_connection((host, port), timeout=30, source_address=source and (source, 0))
