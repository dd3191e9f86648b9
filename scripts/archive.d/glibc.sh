# shellcheck shell=bash

# is_glibc LIBRARY: whether it is a part of glibc, which an archive leaves to the system.
is_glibc() {
  [[ ${1##*/} =~ ^(ld-linux.*|ld64|lib(c|m|mvec|dl|rt|util|pthread|resolv|anl|nss_.*))\.so ]]
}
