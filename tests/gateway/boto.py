"""boto.py URL: uploads the folder `sent`, lists it, and downloads it to the folder `boto3`."""
import pathlib
import sys

import boto3

s3 = boto3.client("s3", endpoint_url=sys.argv[1])
s3.head_bucket(Bucket="bucket")
files = {f"boto3/{path.relative_to('sent')}": path for path in pathlib.Path("sent").rglob("*") if path.is_file()}
for key, path in files.items():
    s3.upload_file(str(path), "bucket", key)
    pathlib.Path(key).parent.mkdir(parents=True, exist_ok=True)
    s3.download_file("bucket", key, key)

# As names in a folder, "a" comes first, but as keys "a-" does.
keys = sorted(f"list/{name}" for name in ["a-", "a/1", "a/2/x", "a0", "b c+%41", "é/1", "é/2"])
for key in keys:
    s3.put_object(Bucket="bucket", Key=key, Body=b"x")
for operation in "list_objects", "list_objects_v2":
    for prefix, delimiter in ("list/", ""), ("list/", "/"), ("list/a", "/"), ("list/a/", "/"), ("li", "a"):
        expected = set()
        for key in (key for key in keys if key.startswith(prefix)):
            end = key.find(delimiter, len(prefix)) if delimiter else -1
            expected.add(key if end < 0 else key[: end + 1])
        pages = s3.get_paginator(operation).paginate(
            Bucket="bucket", Prefix=prefix, Delimiter=delimiter, PaginationConfig={"PageSize": 1}
        )
        listed = list(pages.search("[Contents[].Key, CommonPrefixes[].Prefix][]"))
        assert [name for name in listed if name] == sorted(expected), (operation, prefix, listed)
