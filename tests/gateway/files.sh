# shellcheck shell=bash disable=SC2154,SC2016
# What the two examples leave on the disk.

# Format 1, with the names and etags that 0.1.0 gave: an object, and an upload with one part.
id=ad39152ad9d29d95359d390d99c1991f
upload=$root/.rcgate/9de086c105399b76aa2400f3ddd511cbf0880382488866a44553e6167e9ada7f
mkdir -p "$upload"
printf one >"$upload/1"
printf kept >"$root/bucket/kept"
old_etag() {
    local inode size seconds nanoseconds
    IFS=' .' read -r inode size seconds nanoseconds < <(stat -c '%i %s %.9Y' "$1")
    printf '"%x-%x-%x.%x"' "$inode" "$size" "$seconds" "$((10#$nanoseconds))"
}
start_gateway
says $'\n\nkept' s3 /bucket/kept -H "If-Match: $(old_etag "$root/bucket/kept")"
joined="/bucket/a%20folder/joined?uploadId=$id"
second=$(s3 "$joined&partNumber=2" -X PUT -d two | sed -n 's/^ETag: //p')
says 'HTTP/1.1 200' s3 "$joined" -d "<Part><PartNumber>1</PartNumber><ETag>$(old_etag "$upload/1")</ETag>
    </Part><Part><PartNumber>2</PartNumber><ETag>$second</ETag></Part>"
[ "$(<"$root/bucket/a folder/joined")" = onetwo ]
stop_gateway

# Bytes are synced before they get a name, and the name before anyone is told.
export CALLS=$work/calls ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0
watched() { LD_PRELOAD=$(command -v gateway-syscalls.so) "$@"; }
calls() { sed "s|$(realpath "$work")|.|; s|/[#0-9a-f]\{6,\}.*|/DRAFT|" "$CALLS" | xargs && rm "$CALLS"; }
watched start_gateway
for way in soft none; do
    rcgate-copy --device "$way" "$root/bucket/kept" "$url/bucket/$way/key" >/dev/null
    [ "$(calls)" = "sync ./root/.rcgate/DRAFT sync ./root/bucket name ./root/bucket/$way/key sync ./root/bucket/$way" ]
done
stop_gateway
BARE_FILE_SYSTEM=1 watched start_gateway
echo before >back
watched copy "$url/bucket/kept" back >/dev/null
[ "$(calls)" = 'sync ./DRAFT name ./back sync .' ]

# Metadata is kept where a file can have no attributes, and goes with its object.
for colour in red blue; do
    s3 /bucket/described -X PUT -d bytes -H "x-amz-meta-colour: $colour" >/dev/null
    says "x-amz-meta-colour: $colour" s3 /bucket/described
done
[ "$(find "$root/.rcgate-metadata" -type f | wc -l)" = 1 ]

# A killed download leaves no draft, even where one must have a name.
mkdir downloads
export BEFORE=/ready RUN='ls -A downloads; echo dying; kill -KILL $PPID'
refuses dying faulty_copy "$url/bucket/kept" downloads
BARE_FILE_SYSTEM=1 refuses .rcgate-copy- watched faulty_copy "$url/bucket/kept" downloads
[ -z "$(ls -A downloads)" ]
BARE_FILE_SYSTEM=1 watched copy "$url/bucket/kept" downloads >/dev/null
[ "$(ls -A downloads)" = kept ]
