# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Apicurio Registry as its makers package it, which `scripts/peer Registry` runs.

apicurio_version=3.3.3
apicurio=$cache/peers/apicurio-$apicurio_version

# Unpacks aside and links the result in, so that concurrent or interrupted installs do no harm.
ensure_apicurio() {
  local output
  [[ ! -f $apicurio/quarkus-run.jar ]] || return 0
  say "Installing Apicurio Registry $apicurio_version (once; 160 MB)."
  mkdir -p "$cache/peers"
  output=$(mktemp -d "$cache/peers/apicurio.XXXXXX")
  maven "$output" dependency:unpack -DoutputDirectory="$output" \
    -Dartifact="io.apicurio:apicurio-registry-app:$apicurio_version:tar.gz:all"
  ln -sfn "$output" "$apicurio"
}
