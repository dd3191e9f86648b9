# For machines that lack one of the guests' toolchains. `make` creates it then; see docs/building.md.
name: weir-languages
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - nodejs=22
  - go-nocgo>=1.24
