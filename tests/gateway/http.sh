# shellcheck shell=bash disable=SC2154
# The gateway, as stock curl sees it.
start_gateway
printf hello >hello

# Signatures.
says 'HTTP/1.1 200' s3 /bucket/hello -T hello
says 'HTTP/1.1 200' s3 /bucket/data -X PUT --data-binary @hello
cmp hello "$root/bucket/data"
says 'x-amz-rdma-reply: 200:01' prepare GET /bucket/hello
[ "$(metric sessions)" = 1 ]
AWS_SECRET_ACCESS_KEY=wrong says 'HTTP/1.1 403' prepare GET /bucket/hello
AWS_SECRET_ACCESS_KEY=wrong says SignatureDoesNotMatch s3 /bucket/forged -T hello
head -c 3M /dev/zero >large
AWS_SECRET_ACCESS_KEY=wrong says 'HTTP/1.1 403' s3 /bucket/forged -T large
AWS_ACCESS_KEY_ID=nobody says InvalidAccessKeyId s3 /bucket/hello
says 'HTTP/1.1 403' curl -qsi "$url/bucket/hello"
says RequestTimeTooSkewed s3 /bucket/hello -H 'x-amz-date: 20200101T000000Z'
hash_header() { echo "x-amz-content-sha256: $(sha256sum "$1" | cut -c-64)"; }
says Mismatch s3 /bucket/forged -T hello -H "$(hash_header large)"
says 'HTTP/1.1 200' s3 /bucket/data -T hello -H "$(hash_header hello)"
# A genuine signature, sent again with one more header.
s3 /bucket/hello -v >/dev/null 2>trace
sed -n 's/\r//; s/^> \(Authorization\|X-Amz-\)/\1/Ip' trace >signed
says 'HTTP/1.1 200' curl -qsi -H @signed "$url/bucket/hello"
says 'size is not signed' curl -qsi -H @signed -H 'x-amz-rdma-size: 1' "$url/bucket/hello"
says SignatureDoesNotMatch curl -qsi -H @signed "$url/bucket/data"
# The specification signs the canonical path, however it is then spelled.
says 'HTTP/1.1 200' curl -qsi -H @signed "$url/bucket/h%65llo"
[ "$(metric sessions)" = 1 ]
[ ! -e "$root/bucket/forged" ]

# All that can be refused is refused at PREPARE.
says NoSuchKey prepare GET /bucket/missing
says NoSuchBucket prepare PUT /missing/key
says NoSuchVersion prepare GET '/bucket/hello?versionId=1'
says NoSuchUpload prepare PUT '/bucket/hello?partNumber=1&uploadId=../../bucket'
says InvalidRange prepare GET /bucket/hello offset:1
says KeyConflict prepare PUT /bucket/hello/below
says 'x-amz-rdma-target: the query may name only' prepare PUT '/bucket/hello?acl'
says 'x-amz-rdma-protocol: hipobj-rc-v2' prepare GET /bucket/missing
[ "$(metric sessions)" = 1 ]

# A target is decoded once.
cp hello "$root/bucket/a?b %41"
says 'HTTP/1.1 200' prepare GET /bucket/a%3Fb%20%2541
says hello s3 /bucket/a%3Fb%20%2541

# No key leaves the root.
mkdir outside && echo secret >outside/file
ln -s "$work/outside" "$root/bucket/way-out"
ln -s "$work/outside/file" "$root/bucket/link"
ln -s "$work/outside" "$root/linked"
mkfifo "$root/bucket/fifo"
for target in /bucket/../../outside/file /bucket/%2e%2e%2f%2e%2e%2foutside/file /../outside/file \
    /%2e%2e/outside/file "/bucket/$work/outside/file" /bucket/way-out/file /bucket/link \
    /linked/file /bucket/fifo /bucket/hello%00 /.rcgate/file; do
    says 'HTTP/1.1 4' prepare GET "$target"
    says 'HTTP/1.1 4' prepare PUT "$target"
    says 'HTTP/1.1 4' s3 "$target"
    says 'HTTP/1.1 4' s3 "$target" -T hello
done
[ "$(ls outside) $(cat outside/file)" = 'file secret' ]

# A key's limit is on its own bytes, however long it is once encoded.
word=$(printf '%%E8%%AA%%9E%.0s' {1..84})
says 'HTTP/1.1 200' s3 "/bucket/$word/$word/$word/$word/1234567890ab" -T hello
says "$(cat hello)" s3 "/bucket/$word/$word/$word/$word/1234567890ab"
says 'over 1024 bytes' s3 "/bucket/$word/$word/$word/$word/1234567890abc" -T hello
for target in /bucket/100% /bucket/a%zz /bucket/a%2 /bucket%2Fa/b; do
    says InvalidURI s3 "$target" -T hello
done

# Other RDMA protocols are declined, and store nothing.
dc=0102030405060708:01020304:01020304:0102:010203:1:0102030405060708090a0b0c0d0e0f10
says 'x-amz-rdma-protocol-status: unsupported' prepare GET /bucket/hello "token:$dc"
says 'HTTP/1.1 501' s3 /.hipobj-rc/prepare -X POST
says 'x-amz-rdma-reply: 501' s3 /bucket/hello -X PUT -H "x-amz-rdma-token: $dc"
says 'HTTP/1.1 501' s3 /bucket/hello -X PUT -H "x-rdma-info: $dc"
says 'HTTP/1.1 501' s3 /bucket/hello -H "x-rdma-info: $dc"
says 'x-amz-rdma-reply: 501' s3 /bucket/hello -H "x-amz-rdma-token: $dc"
says hello s3 /bucket/hello -H "x-amz-rdma-token: $dc"
says 'Content-Length: 5' s3 /bucket/hello --head -H "x-rdma-info: $dc"
says 'HTTP/1.1 501' s3 /bucket/hello -X PUT -H 'x-amz-copy-source: /bucket/data'
says 'HTTP/1.1 501' s3 '/bucket/hello?tagging' -X PUT
says 'HTTP/1.1 501' s3 '/bucket/hello?partNumber=1' -X PUT
says 'uploadId is empty' s3 '/bucket/hello?partNumber=1&uploadId=' -X PUT
refuses 'timed out' s3 /bucket/hello -X PUT -d cut -H 'Content-Length: 9' --max-time 0.2
cmp hello "$root/bucket/hello"

# An object whose bucket is named only in Host is not taken for a new bucket.
says 'path style' s3 /object -X PUT -d bytes -H 'Host: bucket.localhost'
[ ! -e "$root/object" ]
says 'HTTP/1.1 200' s3 /made -X PUT -d '<CreateBucketConfiguration/>'
says InvalidArgument s3 '/bucket?list-type=3'
says InvalidArgument s3 '/bucket?encoding-type=zip'

# Ranges.
says 'Content-Length: 5' s3 /bucket/hello -I
says $'\n\nell' s3 /bucket/hello -r 1-3
says 'Content-Range: bytes 3-4/5' s3 /bucket/hello -r 3-99
says $'\n\nlo' s3 /bucket/hello -r -2
says '<Code>InvalidRange' s3 /bucket/hello -r 5-

# Multipart uploads.
begin() { s3 '/bucket/joined?uploads' -X POST | sed -n 's/.*<UploadId>\([^<]*\).*/\1/p'; }
part() {
    etag=$(s3 "/bucket/joined?uploadId=$id&partNumber=$1" -X PUT -d "$2" | sed -n 's/^ETag: //p')
    echo "<Part><ETag>${etag//\"/\&quot;}</ETag><PartNumber>$1</PartNumber></Part>"
}
id=$(begin)
stale=$(part 1 zero) second=$(part 7 two) first=$(part 1 one)
says InvalidPartOrder s3 "/bucket/joined?uploadId=$id" -d "$second$first"
says 'part 1 is missing or has changed' s3 "/bucket/joined?uploadId=$id" -d "$stale$second"
says NoSuchUpload s3 "/bucket/other?uploadId=$id" -d "$first$second"
says MalformedXML s3 "/bucket/joined?uploadId=$id" -d "$first${second%</Part>}"
says MalformedXML s3 "/bucket/joined?uploadId=$id" -d "$first${second/<Part>/<Part >}"
[ ! -e "$root/bucket/joined" ]
says 'HTTP/1.1 200' s3 "/bucket/joined?uploadId=$id" -d "$first$second"
[ "$(cat "$root/bucket/joined")" = onetwo ]
says 'HTTP/1.1 204' s3 "/bucket/joined?uploadId=$(begin)" -X DELETE
[ -z "$(ls -A "$root/.rcgate")" ]
kill -KILL "$gateway" && { wait "$gateway" || true; } 2>/dev/null

# A GET that is not taken leaves its session for another READY, until it is cancelled.
start_gateway
session=$(open_session GET /bucket/hello)
says 'HTTP/1.1 409' ready "$session"
says 'HTTP/1.1 200' control cancel "session:$session" cookie:0
says 'HTTP/1.1 404' ready "$session"

# SIGTERM refuses new sessions, and lets an open one finish.
RUN="kill -TERM $gateway; sleep 0.2" BEFORE=/ready \
    says 'over RDMA' faulty_copy hello "$url/bucket/last"
stop_gateway
has "$last_words" 'sessions cancelled: 0'
cmp hello "$root/bucket/last"
