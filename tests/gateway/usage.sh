# shellcheck shell=bash disable=SC2154,SC2016
# The two examples' command lines, and the copier when things go wrong.
AWS_SECRET_ACCESS_KEY=' ' refuses 'SECRET_ACCESS_KEY is not set' rcgate-gateway --root "$root"
refuses '--root is needed' rcgate-gateway
refuses 'cannot serve nowhere: No such file' rcgate-gateway --root nowhere
refuses 'from 0 to 65535' rcgate-gateway --root "$root" --listen 127.0.0.1:99999
refuses 'needs an IP address' rcgate-gateway --root "$root" --listen 0 --device soft@x

RCGATE_DEVICES=soft@x start_gateway --timeout 5 --listen ' 0 ' --device ' Soft '
has "$url" http://127.0.0.1:
refuses 'in use' rcgate-gateway --root "$root" --device none --listen "${url#http://}"
echo hello >'my file'
head -c $((17 << 20)) /dev/urandom >large

# Keys as people type them, and where each is stored.
while IFS='|' read -r typed stored; do
    says 'over RDMA' copy 'my file' "$url/bucket$typed"
    cmp 'my file' "$root/bucket/$stored"
done <<'KEYS'
/a%20b|a b
/caf%c3%a9/日本語 ½|café/日本語 ½
/50% off #1 [new] {x};a=b&c+d|50% off #1 [new] {x};a=b&c+d
/why%3F|why?
/<b>"it's"\$HOME|<b>"it's"\$HOME
/..hidden..|..hidden..
/ padded  | padded  
/folder/|folder/my file
|my file
KEYS
says 'over RDMA' copy 'my file' " HTTP${url#http}/bucket/two%0D%0Alines"
cmp 'my file' "$root/bucket/"$'two\r\nlines'
says 'over RDMA' copy large "$url/bucket/<a&b>"
mkdir folder
says 'over RDMA' copy "$url/bucket/<a&b>" folder
cmp large 'folder/<a&b>'
RCGATE_DEVICES=soft@x says 'over RDMA' copy "$url/bucket/a b" /dev/null

refuses 'exactly one of SRC and DST' copy 'my file' 127.0.0.1/bucket/key
refuses 'put a name with spaces in quotes' copy my file "$url/bucket/key"
refuses 'must look like http://' copy 'my file' s3://bucket/key
refuses 'needs a host and a bucket' copy 'my file' "$url/"
refuses 'write a ? in a key as %3F' copy 'my file' "$url/bucket/why?"
refuses 'the key is empty' copy "$url/bucket" back
refuses 'at most 1024 bytes' copy 'my file' "$url/bucket/$(printf %01025d 0)"
refuses 'over 255 bytes' copy 'my file' "$url/bucket/$(printf %0256d 0)"
refuses 'no part of a key may be' copy 'my file' "$url/bucket/../../escaped"
refuses 'no part of a key may be' copy large "$url/bucket/../../escaped"
refuses 'missing: No such file' copy missing "$url/bucket/key"
refuses 'folder is not a regular file' copy folder "$url/bucket/key"
refuses NoSuchBucket copy 'my file' "$url/missing/key"
refuses NoSuchKey copy "$url/bucket/missing" back
refuses 'not a file or an existing folder' copy "$url/bucket/a b" missing/
refuses 'needs an IP address' rcgate-copy --device soft@x 'my file' "$url/bucket/key"
AWS_SECRET_ACCESS_KEY=wrong refuses SignatureDoesNotMatch copy "$url/bucket/a b" back
AWS_ACCESS_KEY_ID='' refuses 'set AWS_ACCESS_KEY_ID' copy "$url/bucket/a b" back

# The gateway's threads stop some time after `kill` returns.
stall="kill -STOP $gateway; while grep -qv ') T ' /proc/$gateway/task/*/stat; do sleep 0.01; done"

# A copy that goes wrong leaves what was there, and nothing else.
echo before >back
SPOIL=x-amz-rdma-checksum refuses checksum faulty_copy "$url/bucket/a b" back
SPOIL=x-amz-rdma-capabilities refuses 'takes no parts' faulty_copy large "$url/bucket/a b"
BEFORE=/prepare RUN="touch '$root/bucket/<a&b>'" \
    refuses 'changed while' faulty_copy "$url/bucket/<a&b>" back
cp large "$root/bucket/shrinking"
BEFORE=/prepare RUN="truncate -s 1 '$root/bucket/shrinking'" \
    refuses 'changed while' faulty_copy "$url/bucket/shrinking" back
BEFORE=uploads RUN="$stall; (sleep 1.5; kill -CONT $gateway) & kill -TERM \$PPID" \
    refuses interrupted faulty_copy large "$url/bucket/a b"
cp large changing
for step in uploads /ready; do
    BEFORE=$step RUN='echo more >>changing' refuses 'changed while' faulty_copy changing "$url/bucket/a b"
done
[ "$(cat back "$root/bucket/a b")" = $'before\nhello' ]
[ -z "$(find . -name '.rcgate-copy-*')$(ls -A "$root/.rcgate")" ]
eventually metric_is sessions 0

# A destination that is not a plain file is treated as cp treats it.
copy "$url/bucket/<a&b>" /dev/stdout 2>/dev/null | cmp large
{ copy "$url/bucket/a b" /dev/stdout 2>/dev/null && cmp 'my file' /dev/stdout; } >redirected
mkfifo fifo
copy "$url/bucket/<a&b>" fifo >/dev/null &
cmp large fifo
wait $!
ln -s back link && ln -s nothing dangling
says 'over RDMA' copy "$url/bucket/a b" link
[ -L link ]
cmp 'my file' back
refuses 'a link to nothing' copy "$url/bucket/a b" dangling
refuses 'No space left' copy "$url/bucket/a b" /dev/full

# A 409 is answered with another READY for the same session.
: >prepares
BUSY=1 BEFORE=/prepare RUN='echo >>prepares' says 'over RDMA' faulty_copy "$url/bucket/a b" back
[ "$(wc -l <prepares)" = 1 ]

# SIGTERM ends a copy whose gateway has stalled.
BEFORE=/ready RUN="$stall; (sleep 0.3; kill -TERM \$PPID) &" \
    refuses interrupted faulty_copy "$url/bucket/a b" back
kill -CONT "$gateway"

# Progress shows on a terminal, and only there.
says '100%' script -qec "rcgate-copy --device $device large $url/bucket/large" /dev/null
[ -z "$(copy large "$url/bucket/large" 2>&1 >/dev/null)" ]
stop_gateway

start_gateway --device none
says 'the server declined RDMA' copy large "$url/bucket/plain"
says 'bytes over plain HTTP' copy "$url/bucket/plain" back
cmp large back
stop_gateway
