# shellcheck shell=bash
# What the scripts share that use tensor-kernel from crates outside the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
repository=$(mktemp -d "$work/tensor-kernel-test-XXXXXXXX")
# Cargo keeps its own copies of a git dependency, named after the repository.
trap 'chmod -R u+w "$work"; rm -rf "$work" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${repository##*/}"-*' EXIT
# One target folder for all, so that each dependency is built once for each profile.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}
export TENSOR_KERNEL_CACHE=$work/cache

fail() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

announce() { printf '%s (at %d s)\n' "$*" "$SECONDS"; }

# passes COMMAND...
passes() {
  announce "$@"
  "$@" >"$work/log" 2>&1 || fail "it failed: $(cat "$work/log")"
}

# fails TEXT COMMAND...
fails() {
  announce "${@:2}"
  ! "${@:2}" >"$work/log" 2>&1 || fail "it should have failed with '$1'"
  grep -qF -- "$1" "$work/log" || fail "expected '$1' but got: $(cat "$work/log")"
}

# expect OUTPUT COMMAND...
expect() {
  local actual
  announce "${@:2}"
  actual=$("${@:2}")
  [[ $actual == "$1" ]] || fail "expected '$1' but got '$actual'"
}

# Gives the current crate our versions of dependencies, and lets checks and builds share one copy of each.
share_dependencies() {
  cp "$root/Cargo.lock" .
  printf '\n[profile.dev.package."*"]\ndebug = false\n' >>Cargo.toml
}

# new_crate DEPENDENCY: makes a fresh copy of scripts/outside and enters it.
new_crate() {
  local crate
  crate=$(mktemp -d "$work/a crate XXXX")
  cp -R "$root/scripts/outside/." "$crate"
  cd "$crate" || exit
  cat >Cargo.toml <<TOML
[package]
name = "outside"
edition = "2021"

[dependencies]
renamed = { package = "tensor-kernel", $1 }
TOML
  share_dependencies
}

# Fills $repository with the working tree as it is now, committed or not.
new_repository() {
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --files-from - --ignore-failed-read -c | tar -C "$repository" -x
  git -C "$repository" init --quiet
  git -C "$repository" add .
  git -C "$repository" -c user.name=test -c user.email=test@example.invalid commit --quiet -m test
}
