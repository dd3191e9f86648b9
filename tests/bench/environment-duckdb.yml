# The engine that `make files` compares Weir with. scripts/duckdb creates it in the cache folder.
name: weir-duckdb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - duckdb-cli=1.5.1
