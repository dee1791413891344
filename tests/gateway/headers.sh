# shellcheck shell=bash disable=SC2154
# Each header that changes a request's meaning is honoured or refused.
start_gateway --device none
put() { s3 "/bucket/$1" -X PUT --data-binary "$2" "${@:3}"; }
header() { s3 "/bucket/$1" -I | sed -n "s/^$2: //p"; }
old='Mon, 01 Jan 2001 00:00:00 GMT'

# Conditions on a read.
put k stale >/dev/null && stale=$(header k ETag)
put k hello >/dev/null && etag=$(header k ETag) modified=$(header k Last-Modified)
[ "$(date -d "$modified" +%s)" = "$(stat -c %Y "$root/bucket/k")" ]
while IFS='|' read -r code first second; do
    says "HTTP/1.1 $code" s3 /bucket/k -H "$first" ${second:+-H "$second"}
    says "HTTP/1.1 $code" s3 /bucket/k -H "$first" ${second:+-H "$second"} -I
done <<CASES
200|If-Match: $stale, $etag
200|If-Match: *
412|If-Match: $stale
412|If-Match: W/$etag
304|If-None-Match: W/$etag
200|If-None-Match: $stale|If-Modified-Since: $modified
304|If-Modified-Since: $modified
200|If-Modified-Since: $old
412|If-Unmodified-Since: $old
200|If-Unmodified-Since: $old|If-Match: $etag
400|If-Unmodified-Since: yesterday
206|If-Range: $etag|Range: bytes=1-
200|If-Range: $stale|Range: bytes=1-
200|If-Range: $modified|Range: bytes=1-
206|Range: Bytes = 0 - 18446744073709551615
416|Range: bytes=-0
400|Range: bytes=0-1,3-4
400|Range: bytes=3-1
400|Range: lines=1-2
200|x-amz-checksum-mode: ENABLED
501|x-amz-server-side-encryption-customer-algorithm: AES256
501|x-amz-expected-bucket-owner: 1
CASES

# A refused PUT leaves the object alone.
while IFS='|' read -r code refused; do
    says "HTTP/1.1 $code" put k garbled -H "$refused"
done <<CASES
412|If-Match: $stale
412|If-None-Match: *
400|Content-MD5: XUFAKrxLKna5cZ2REBfFkg==
400|x-amz-sdk-checksum-algorithm: CRC32
400|x-amz-trailer: x-amz-checksum-crc32
400|x-amz-content-sha256: STREAMING-AWS4-ECDSA-P256-SHA256-PAYLOAD
400|Content-Encoding: aws-chunked
417|Expect: a miracle
501|If-Unmodified-Since: $old
501|Content-Range: bytes 0-6/7
501|x-amz-write-offset-bytes: 5
501|x-amz-checksum-xxhash64: AAAAAAAAAAA=
501|x-amz-server-side-encryption: AES256
501|x-amz-server-side-encryption-customer-algorithm: AES256
501|x-amz-acl: public-read
501|x-amz-storage-class: GLACIER
501|x-amz-object-lock-mode: COMPLIANCE
501|x-amz-tagging: a=b
501|x-amz-not-yet-invented: 1
CASES
says 'HTTP/1.1 411' put k garbled -H 'Content-Length:' -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'
says MetadataTooLarge put k garbled -H "Content-Disposition: $(printf %04000d 0)"
[ "$(header k ETag)$(ls -A "$root/.rcgate")" = "$etag" ]
says NoSuchKey put new bytes -H "If-Match: $etag"
says 'HTTP/1.1 200' put k 'in chunks' -H "If-Match: $etag" -H 'Transfer-Encoding: chunked'
[ "$(<"$root/bucket/k")" = 'in chunks' ]

# Of many that race to create a key, one wins.
racers=()
for racer in {1..8}; do
    put raced "$racer" -H 'If-None-Match: *' >"racer$racer" &
    racers+=($!)
done
wait "${racers[@]}"
[ "$(grep -l 'HTTP/1.1 200' racer?)" = "racer$(<"$root/bucket/raced")" ]

# The standard check values.
for sum in crc32:y/Q5Jg== crc32c:4waSgw== crc64nvme:rosUhgp5mIg= sha1:98O8HYCOBHMq32eZZczDTKeuNEE= \
    sha256:FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU=; do
    says "x-amz-checksum-${sum/:/: }" put sum 123456789 -H "x-amz-checksum-$sum"
    says BadDigest put sum 123456780 -H "x-amz-checksum-$sum"
done

# Metadata stays with its version of an object.
described=('Content-Type: text/x-note' 'Content-Encoding: gzip' 'Cache-Control: no-store'
    'x-amz-meta-colour: %0d%0a blue')
printf '%s\n' "${described[@]}" >described
id=$(s3 '/bucket/joined?uploads' -X POST -H @described | sed -n 's/.*<UploadId>\([^<]*\).*/\1/p')
part=$(put "joined?partNumber=1&uploadId=$id" 123456789 | sed -n 's/^ETag: //p')
finish() {
    s3 "/bucket/joined?uploadId=$id" "${@:2}" \
        -d "<Part><PartNumber>1</PartNumber><ETag>$part</ETag>$1</Part>"
}
says BadDigest finish '<ChecksumCRC32>AAAAAA==</ChecksumCRC32>'
says BadDigest finish '' -H 'x-amz-checksum-crc32: AAAAAA=='
says BadDigest finish '' -H 'Content-MD5: XUFAKrxLKna5cZ2REBfFkg=='
says 'not the size' finish '' -H 'x-amz-mp-object-size: 8'
says NoSuchKey finish '' -H 'If-Match: *'
says 'HTTP/1.1 200' finish '<ChecksumCRC32>y/Q5Jg==</ChecksumCRC32>' -H 'If-None-Match: *'

# An upload's checksum is of its bytes or of its parts' checksums, as its type says.
complete_two_parts() {
    local id number listed=
    id=$(s3 '/bucket/two?uploads' -X POST | sed -n 's/.*<UploadId>\([^<]*\).*/\1/p')
    for number in 1 2; do
        listed+="<Part><PartNumber>$number</PartNumber><ETag>$(
            put "two?partNumber=$number&uploadId=$id" "part $number" | sed -n 's/^ETag: //p'
        )</ETag></Part>"
    done
    s3 "/bucket/two?uploadId=$id" -d "$listed" -H "x-amz-checksum-crc32: $1" \
        ${2:+-H "x-amz-checksum-type: $2"}
}
of_bytes=BrmLKg== of_parts=ewHOhg==
while read -r result sum type; do
    says "$result" complete_two_parts "$sum" "$type"
done <<CASES
</ETag> $of_bytes
</ETag> $of_bytes FULL_OBJECT
</ETag> $of_parts
</ETag> $of_parts-2
</ETag> $of_parts Composite
BadDigest $of_parts-3
BadDigest $of_parts FULL_OBJECT
BadDigest $of_bytes COMPOSITE
InvalidRequest $of_bytes partial
CASES

put whole bytes -H @described >/dev/null
for line in "${described[@]}"; do
    says "$line" s3 /bucket/joined
    says "$line" s3 /bucket/whole
done
put whole bytes >/dev/null
[ -z "$(header whole x-amz-meta-colour)" ]
stop_gateway
