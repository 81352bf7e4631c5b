# What the steps share. Installed tools are kept between runs under RINGTAP_TOOLS.
export RINGTAP_TOOLS=${RINGTAP_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ringtap-tools}
mkdir -p "$RINGTAP_TOOLS"

# Puts a Python with the checks' requirements first on PATH.
use_python() {
  local venv=$RINGTAP_TOOLS/venv
  (
    # A step in the background may be here too.
    flock 9
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement tools/interop/requirements.txt
  ) 9>"$venv.lock"
  PATH=$venv/bin:$PATH
}

# Leaves out of Cargo's builds what only helps to edit and debug.
use_throwaway_builds() {
  export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
}

# need_debian COMMAND PACKAGE...: installs the packages unless the command is there.
need_debian() {
  command -v "$1" >/dev/null && return
  local sudo=
  ((EUID == 0)) || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${@:2}" >/dev/null
}

# need_conda NAME SPEC...: installs conda-forge packages in $RINGTAP_TOOLS/NAME.
need_conda() {
  [[ -d $RINGTAP_TOOLS/$1/bin ]] && return
  command -v micromamba >/dev/null || { echo "micromamba is needed to install ${*:2}" >&2; return 1; }
  micromamba create --yes --quiet --prefix "$RINGTAP_TOOLS/$1" --channel conda-forge "${@:2}"
}

# Puts the Rust that Cargo.toml names as rust-version first on PATH, with aarch64's library.
use_oldest_rust() {
  local version
  version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  need_conda "rust-$version" "rust=$version.0" "rust-std-aarch64-unknown-linux-gnu=$version.0"
  PATH=$RINGTAP_TOOLS/rust-$version/bin:$PATH
  rustc --version | grep -F "rustc $version."
}
