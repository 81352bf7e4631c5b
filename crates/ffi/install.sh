#!/usr/bin/env bash
# install.sh PREFIX: builds the C library, and installs it with its headers, pkg-config and CMake files.
set -euo pipefail
prefix=$(realpath -m "${1:?usage: install.sh PREFIX}")
cd "$(dirname "$0")"
cargo rustc --release --locked --lib --package ringtap-ffi -- -C link-arg=-Wl,-soname,libringtap.so.0
built=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')/release
version=$(cargo pkgid --package ringtap-ffi | sed 's/.*[@#]//')

install -d "$prefix"/{include,lib/pkgconfig,lib/cmake/ringtap}
install -m 644 include/ringtap.{h,hpp} "$prefix/include"
install -m 644 "$built/libringtap.a" "$prefix/lib"
install "$built/libringtap.so" "$prefix/lib/libringtap.so.0"
ln -sf libringtap.so.0 "$prefix/lib/libringtap.so"
install -m 644 packaging/ringtapConfig.cmake "$prefix/lib/cmake/ringtap"
sed "s/@VERSION@/$version/" packaging/ringtapConfigVersion.cmake.in >"$prefix/lib/cmake/ringtap/ringtapConfigVersion.cmake"
sed "s/@VERSION@/$version/" packaging/ringtap.pc.in >"$prefix/lib/pkgconfig/ringtap.pc"
