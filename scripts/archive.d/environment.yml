# What scripts/archive needs besides the toolchain. It creates this in the cache folder.
name: weir-archive
channels:
  - conda-forge
  - nodefaults
dependencies:
  - patchelf>=0.17,!=0.18.0
