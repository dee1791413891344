#!/usr/bin/env bash
# Compiles each C and C++ block in the manual, follows each link, and finds each test that it
# names.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tests/docs-links.py .

for page in README.md docs/*.md; do
    awk -v stem="$work/$(basename "$page" .md)" -v page="$page" '
        /^```(c|cpp)$/ { file = stem "-" NR "." substr($0, 4); print "#line " NR + 1 " \"" page "\"" >file; next }
        /^```/ { file = "" }
        file { print >file }' "$page"
done

# shellcheck disable=SC2016 # Those are Markdown's backquotes.
grep -o '`[a-z0-9]\+\(_[a-z0-9]\+\)\{4,\}`' docs/testing.md | tr -d '`' | while read -r name; do
    grep -rq "fn $name(" tests || { echo "docs/testing.md names $name, which is no test" && exit 1; }
done

flags=(-fsyntax-only -Wall -Wextra -Werror -Iinclude -include stdio.h -include string.h)
for block in "$work"/*.c; do
    cc -std=c11 "${flags[@]}" -include rcgate.h "$block"
done
for block in "$work"/*.cpp; do
    c++ -std=c++20 "${flags[@]}" -include rcgate.hpp "$block"
done
