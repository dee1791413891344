# shellcheck shell=bash
# A gateway on a free port, with a root of its own under $work. The programs must be on the PATH.

export AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY='se:cr/et+' no_proxy='*'
work=$(mktemp -d)
root=$work/root
mkdir -p "$root/bucket"
gateway=
trap '[ -z "$gateway" ] || kill -KILL "$gateway" || true; rm -rf "$work"' EXIT

# start_gateway [OPTION...]: sets $url.
start_gateway() {
    rm -f "$work/says" && mkfifo "$work/says"
    rcgate-gateway --root "$root" --listen 127.0.0.1:0 --device "${TEST_SERVER_DEVICE:-soft}" \
        "$@" >"$work/says" &
    gateway=$!
    exec 3<"$work/says"
    # shellcheck disable=SC2034
    read -r _ _ url <&3
}

# Sets $last_words.
stop_gateway() {
    kill -TERM "$gateway" 2>/dev/null || true
    wait "$gateway"
    gateway=
    # shellcheck disable=SC2034
    last_words=$(cat <&3)
}
