#!/usr/bin/env bash
# coverage.sh HEADER OBJECT...: fails if the random driver leaves out a call of the header, or
# nulls.c one that takes a pointer.
set -euo pipefail

# One declaration on each line.
declared=$(grep -v '^ *\(//\|#\)' "$1" | tr -d '\n' | tr ';' '\n' | grep -o '\brc_[a-z0-9_]*(.*')
[[ $declared == *'rc_prepare('* ]]

nulls=() others=()
for object in "${@:2}"; do
    if [[ $object == */nulls.c.o ]]; then nulls+=("$object"); else others+=("$object"); fi
done

# left_out OBJECT...: the declarations on the input that none of the objects calls.
left_out() { comm -23 <(cut -d'(' -f1 | sort) <(nm --undefined-only -j "$@" | sort -u); }

missing=$(
    left_out "${others[@]}" <<<"$declared" | sed 's/$/ is never called/'
    grep -F '*' <<<"$declared" | left_out "${nulls[@]}" | sed 's/$/ is never given a null/'
)
[ -z "$missing" ] || { echo "$missing" >&2 && exit 1; }
