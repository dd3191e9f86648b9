# The database that Debezium reads. scripts/peer creates it in the cache folder.
name: weir-postgres
channels:
  - conda-forge
  - nodefaults
dependencies:
  - postgresql=18.6
