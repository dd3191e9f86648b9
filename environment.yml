# The pinned toolchain. `make` creates it in the cache folder; see docs/building.md.
name: weir
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96
  - rust-std-wasm32-unknown-unknown=1.96
  - rocksdb=11.8.1
  - libclang=22
  - clang=22
  - cxx-compiler=2
  - make=4
  - pkg-config=0.29
  - openssl=3
  - zlib=1.3
