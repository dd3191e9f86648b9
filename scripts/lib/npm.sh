# shellcheck shell=bash
# Keeps npm's packages outside the checkout.

# install_packages PACKAGE_JSON FOLDER. The optional packages are native programs, which nothing here runs.
install_packages() {
  cmp -s "$1" "$2/.installed.json" && return
  mkdir -p "$2"
  cp "$1" "$2/package.json"
  npm install --prefix "$2" --omit=optional --ignore-scripts --no-package-lock --no-audit --no-fund
  cp "$1" "$2/.installed.json"
}
