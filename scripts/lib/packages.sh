# shellcheck shell=bash
# Installs what scripts/packages.txt lists.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q "$@"
}

# install_packages GROUP...: asks for privileges only if something is missing.
install_packages() {
  local group packages package missing=()
  command -v dpkg-query >/dev/null ||
    fail "this is not Debian: install the equivalents of scripts/packages.txt, then run scripts/build"
  while read -r group packages; do
    [[ " $* " == *" $group "* ]] || continue
    for package in $packages; do
      [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
        missing+=("$package")
    done
  done <"$root/scripts/packages.txt"
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# Everything that the tests need. The rig downloads its kernel on first use, from current lists.
install_test_packages() {
  install_packages build demo test lint rig
  compgen -G "${RXE_VM_CACHE:-$HOME/.cache/rxe-vm}/*/release" >/dev/null || apt_get update
}
