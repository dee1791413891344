#!/usr/bin/env bash
# The swap script, on a small tree with versitygw's rules: it lasts, it can be undone, and it
# refuses what it does not know. Each archive also links beside the tree's own modules.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"
export GOCACHE=$build/go-cache RCGATE_DEVICES=soft
swap=$build/versitygw/swap
all=(cuobjwrapper rcserver rdialwrapper)

# As their container builds: flags on the command line lead to NVIDIA's shared library.
mkdir nvidia
echo | gcc -shared -x c - -o nvidia/libcuobjserver.so
build_gateway() {
    make --silent vgwrdma VGWRDMA_RDMA_CGO_LDFLAGS="-L$work/nvidia -Wl,-rpath,$work/nvidia,--no-as-needed"
}

# The gateway, stripped, has just these modules of rcgate's, and one copy of it.
expect_modules() {
    [ "$(timeout 60 ./vgwrdma | xargs)" = "$*" ] || fail "the modules that work are not: $*"
    [ "$(nm vgwrdma | grep -c ' [Tt] rcgate_rc_version$')" = $(($# > 0)) ] || fail "not one copy"
    strip vgwrdma -o "$work/stripped"
    found=$("$swap" --check "$work/stripped" 2>/dev/null | sed "s/^rcgate $version as //" | xargs) || true
    [ "$found" = "$*" ] || fail "--check found '$found', not: $*"
}

# refused REASON COMMAND...
refused() {
    ! "${@:2}" >"$work/output" 2>&1 || fail "this succeeded: ${*:2}"
    grep -qF "$1" "$work/output" || fail "no '$1' in: $(cat "$work/output")"
}

cp -r "$here/checkout" checkout
cd checkout
build_gateway
expect_modules
refused "no module of rcgate's" "$swap" --check vgwrdma
cp -r rdma "$work/own"
for modules in "${all[@]}" "cuobjwrapper rdialwrapper" "${all[*]}"; do
    read -ra modules <<<"$modules"
    cp "$work"/own/*.a rdma/
    for module in "${modules[@]}"; do cp "$build/versitygw/lib$module.a" rdma/; done
    rm vgwrdma
    build_gateway
    expect_modules "${modules[@]}"
done
refused "still needs NVIDIA's" "$swap" --check vgwrdma
cp "$work"/own/*.a rdma/

"$swap" .
"$swap" . >/dev/null
rcgate/swap . >/dev/null
check_licenses rcgate/licenses
# The container mounts the tree somewhere else.
mv "$work/checkout" "$work/a \$workspace"
cd "$work/a \$workspace"
build_gateway
expect_modules "${all[@]}"
"$swap" --check "$work/stripped"
[ "$(timeout 120 make --silent rdmatest | xargs)" = "${all[*]}" ] || fail "rdmatest links their modules"

# A clone has all of it, whatever git is told to ignore. One that has not does not link theirs.
echo '*.a' >"$work/ignored"
git init --quiet "$work/git"
[ "$(git --git-dir="$work/git/.git" ls-files --others --exclude-from="$work/ignored" \
    --exclude-per-directory=.gitignore rcgate | grep -c '\.a$')" = 4 ] || fail "git ignores an archive"
rm rcgate/librcserver.a
refused "has no librcserver.a" build_gateway
"$swap" . >/dev/null

make --silent cleanall
touch cuwrapper/*.cpp cuwrapper/rc/*.cpp
CXX=false AR=false build_gateway
expect_modules "${all[@]}"

# An upgrade is linked, though Go sees no change of its own.
cp -r "$build/versitygw" "$work/newer"
sed -i "s/rcgate $version as/rcgate ${version//[0-9]/9} as/" "$work"/newer/*.a
"$work/newer/swap" . >/dev/null
build_gateway
version=${version//[0-9]/9} expect_modules "${all[@]}"

# A Makefile that changes shape after the swap stops the build.
echo 'vgwrdma: rdma/librcserver.a' >>Makefile
refused "no longer fits" build_gateway
cp "$here/checkout/Makefile" .

# An undo takes only our files, and only from the tree that it is given.
touch rcgate/notes
mkdir -p "$work/elsewhere/${PWD##*/}/rcgate/licenses"
(cd .. && CDPATH=$work/elsewhere "$swap" --undo "${OLDPWD##*/}")
[[ $(ls -A rcgate) = notes && -e $work/elsewhere/${PWD##*/}/rcgate/licenses ]] || fail "a wrong undo"
"$swap" --undo . >/dev/null
"$swap" . >/dev/null
rm rcgate/notes

(cd rcgate && ./swap --undo ..)
"$swap" --undo . >/dev/null
diff -r --exclude=vgwrdma --exclude='*.a' "$here/checkout" . || fail "--undo left those"
make --silent --dry-run cleanall | grep -q librcserver || fail "their rules are not back"

refused "not a versitygw checkout" "$swap" "$work/nvidia"
refused "has no librcserver.a" "$root/versitygw/swap" .
for change in 's/^vgwrdma:/gateway:/' 's/CGO_LDFLAGS="[^"]*"//' '/_LIB=/d'; do
    sed "$change" "$here/checkout/Makefile" >Makefile
    refused Makefile "$swap" .
done
cp "$here/checkout/Makefile" .
sed -i 's|-l:librcserver.a|../librcserver.a|' rdma/rcserver/rcserver.go
refused "gives the path" "$swap" .
cp "$here/checkout/rdma/rcserver/rcserver.go" rdma/rcserver/
ln -s "$work/newer" rcgate
refused "is a link" "$swap" --undo .
rm rcgate
mkdir rcgate && touch rcgate/swap
refused "was not made by this script" "$swap" .
rm -r rcgate
echo 'all:' >GNUmakefile
refused "is not rcgate's" "$swap" .
refused "is not rcgate's" "$swap" --undo .
[[ $(cat GNUmakefile) = all: && ! -e rcgate ]] || fail "a refusal changed the tree"
