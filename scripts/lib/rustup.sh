# shellcheck shell=bash
# The toolchain without conda: rustup's Rust, the system's C++ compiler, and RocksDB built from source.

have_libclang() {
  local folder
  for folder in "${LIBCLANG_PATH:-}" "$(llvm-config --libdir 2>/dev/null)" \
    /usr/lib{,64} /usr/lib/*-linux-gnu /usr/lib{,64}/llvm*/lib{,64} /usr/local/lib \
    /Library/Developer/CommandLineTools/usr/lib /Applications/Xcode.app/Contents/Developer/Toolchains/*/usr/lib; do
    [[ -n $folder ]] && compgen -G "$folder/libclang[.-][0-9sd]*" >/dev/null && return
  done
  return 1
}

# check_rust MINIMUM
check_rust() {
  local version
  if ! have cargo && ! have rustup; then
    lacks "Rust $1 or later" "$(install_command rustup rustup rustup) && rustup default stable (or see rustup.rs)"
  elif ! version=$(cargo --version 2>/dev/null); then
    lacks "Rust $1 or later" "rustup default stable"
  elif ! at_least "${version#cargo }" "$1"; then
    lacks "Rust $1 or later (found $version)" "rustup update stable && rustup default stable"
  fi
}

check_native_tools() {
  have "${CXX:-c++}" || lacks "a C++ compiler" "$(install_command g++ gcc-c++ llvm)"
  have make || lacks make "$(install_command make make make)"
  have_libclang || lacks libclang "$(install_command libclang-dev clang-devel llvm)"
  if have pkg-config; then
    pkg-config --exists openssl || lacks "OpenSSL headers" "$(install_command libssl-dev openssl-devel openssl)"
    pkg-config --exists zlib || lacks "zlib headers" "$(install_command zlib1g-dev zlib-devel zlib)"
  else
    lacks pkg-config "$(install_command pkg-config pkgconf-pkg-config pkgconf)"
  fi
}

rustup_add() {
  have rustup || die "this Rust has no $2. Install rustup (see rustup.rs), then run: rustup $1 add $2"
  rustup "$1" add "$2" >&2 || die "could not add $2. When rustup is online, run: rustup $1 add $2"
}

add_rust_parts() {
  local wasm=wasm32-unknown-unknown
  [[ -d $(rustc --print target-libdir --target "$wasm") ]] || rustup_add target "$wasm"
  cargo clippy --version &>/dev/null || rustup_add component clippy
  cargo fmt --version &>/dev/null || rustup_add component rustfmt
}
