# shellcheck shell=bash
# What the scripts share: the checkout, the cache folder, conda environments and prerequisites.

# shellcheck disable=SC2034 # The scripts that source this file use it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
cache=${WEIR_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/weir}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# at_least VERSION MINIMUM
at_least() { printf '%s\n' "$2" "$1" | sort -C -V; }

# Prints the conda client to use, or fails if there is none.
conda_client() {
  local client
  for client in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    command -v "$client" && return
  done
  return 1
}

# environment_is_current FILE PREFIX
environment_is_current() { cmp -s "$1" "$2/.made-from.yml"; }

# can_have_environment FILE PREFIX
can_have_environment() { environment_is_current "$1" "$2" || conda_client >/dev/null; }

# ensure_environment FILE PREFIX
ensure_environment() {
  local file=$1 prefix=$2 client
  environment_is_current "$file" "$prefix" && return
  client=$(conda_client) || die "micromamba, mamba or conda is needed to create $prefix"
  say "Creating $prefix from ${file#"$root"/} (once; a few minutes at most)."
  rm -f "$prefix/.made-from.yml"
  rm -rf "$prefix"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$client" env create --quiet --prefix "$prefix" --file "$file" >&2 </dev/null ||
    die "$client could not create $prefix"
  # Written last, so that an interrupted creation starts again.
  cp "$file" "$prefix/.made-from.yml"
}

# install_command APT DNF BREW: the command that installs a package here, given its three names.
install_command() {
  if have dnf; then
    echo "sudo dnf install $2"
  elif [[ $OSTYPE == darwin* ]]; then
    echo "brew install $3"
  else
    echo "sudo apt-get install $1"
  fi
}

# lacks WHAT COMMAND: notes a missing prerequisite, so that one run can name them all.
lacking=
lacks() { lacking+=$'\n'"  $1: $2"; }

stop_if_lacking() {
  [[ -z $lacking ]] || die "missing prerequisites, each with the command that installs it:$lacking
Or install micromamba, mamba or conda, and the build fetches its own tools. See docs/building.md."
}
