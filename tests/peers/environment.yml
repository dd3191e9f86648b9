# Java and Maven, for a machine that has neither. scripts/peer creates it in the cache folder.
name: weir-java
channels:
  - conda-forge
  - nodefaults
dependencies:
  - openjdk=21
  - maven=3.9
