# shellcheck shell=bash
# Sourced by the other scripts: where things are, and how to install and build them.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${KILN_VENV:-$root/.venv}

build_packages=(
  ninja-build ccache llvm-19-dev libclang-19-dev libpolly-19-dev libzstd-dev zlib1g-dev libfmt-dev
  nlohmann-json3-dev libcli11-dev libdlpack-dev libxxhash-dev libpng-dev libtbb-dev opencl-c-headers doctest-dev
  librapidcheck-dev
)
python_packages=(python3-dev python3-venv)
test_packages=(pocl-opencl-icd ocl-icd-libopencl1 oclgrind)
lint_packages=(git clang-format-22 clang-tidy-22)

# Installs those of the named Debian packages that are missing.
install_packages() {
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Makes the virtual environment, and brings it up to date with requirements.txt.
install_python() {
  install_packages "${python_packages[@]}"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-compile --requirement "$root/scripts/requirements.txt"
}

# Configures build/, passing its arguments to CMake. A build/ that exists keeps its compiler and flags.
configure() {
  if [[ -f $root/build/build.ninja ]]; then
    cmake -S "$root" -B "$root/build" --log-level=WARNING "$@"
  else
    cmake -S "$root" --preset release --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@"
  fi
}

configure_with_python() {
  install_python
  configure -DKILN_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python"
}

# Builds the named targets, or all.
build() {
  ninja -C "$root/build" -j "$(nproc)" "$@"
}
