# shellcheck shell=bash disable=SC2154
# Streamed, malformed and slow requests.
printf '#!/bin/bash\nulimit -n 256 && exec %q "$@"\n' "$(command -v rcgate-gateway)" >rcgate-gateway
chmod +x rcgate-gateway
PATH=$work:$PATH start_gateway --device none --timeout 1
python3 -B "$here/raw.py" "$url" "$root"

# A client that has sent half of a request does not hold up SIGTERM.
exec 4<>"/dev/tcp/127.0.0.1/${url##*:}"
printf 'GET /bucket/key HTTP/1.1\r\n' >&4
stop_gateway
[ -z "$(ls -A "$root/.rcgate")" ]
