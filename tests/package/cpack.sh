#!/usr/bin/env bash
# CPack makes a tarball and a .deb, each with a whole installation in it.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

cpack --config "$build/CPackConfig.cmake" -B "$work"

mkdir tarball
tar -xf "rcgate-$version"-*.tar.gz -C tarball --strip-components 1
check_installed tarball
cp -r "$here/checkout" checkout
"$(find tarball -name swap)" checkout
check_licenses checkout/rcgate/licenses

deb=$(echo "rcgate_$version"_*.deb)
dpkg-deb --extract "$deb" deb
check_installed deb/usr
dpkg-deb --field "$deb" Depends | grep libc6
dpkg-deb --field "$deb" Recommends | grep librdmacm1
dpkg-deb --info "$deb" postinst | grep ldconfig
