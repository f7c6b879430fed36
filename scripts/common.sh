# Shared by the scripts here. Each function does nothing if its work is already done.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=$ROOT/.venv
# Environments with torch take gigabytes, so all checkouts share them.
export TORCHDBG_DEV=${TORCHDBG_DEV:-${XDG_CACHE_HOME:-$HOME/.cache}/torchdbg-dev}

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }

# need_programs PROGRAM:DEBIAN_PACKAGE...
need_programs() {
  local entry missing=()
  for entry in "$@"; do
    command -v "${entry%%:*}" >/dev/null || missing+=("${entry##*:}")
  done
  [ ${#missing[@]} -eq 0 ] || install_packages "${missing[@]}"
}

install_packages() {
  if [ "$(id -u)" -ne 0 ] || ! command -v apt-get >/dev/null; then
    die "install these first: $* (on Debian or Ubuntu: sudo apt install $*)"
  fi
  say "installing $*"
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
}

# install_stamp: prints what changes when an editable install has to be made again.
install_stamp() {
  (cd "$ROOT" && find CMakeLists.txt pyproject.toml csrc vscode-templates \
    scripts/pack_extension.py -type f -exec cksum {} + | sort | cksum)
  echo "$ROOT ${SKBUILD_CMAKE_DEFINE:-}"
}

# need_torchdbg [EXTRAS]: this checkout, editable, in .venv.
need_torchdbg() {
  local extras=${1:-} stamp
  need_programs python3:python3 gdb:gdb g++:g++
  python3 -c 'import ensurepip, os, sysconfig
assert os.path.exists(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    install_packages python3-venv python3-dev
  stamp=$(install_stamp)
  [ "$(cat "$VENV/.ready$extras" 2>/dev/null)" != "$stamp" ] || return 0
  say "installing torchdbg in $VENV"
  [ -x "$VENV/bin/pip" ] || python3 -m venv "$VENV"
  "$VENV/bin/pip" install -q uv -e "$ROOT$extras" >&2
  echo "$stamp" | tee "$VENV/.ready" >"$VENV/.ready$extras"
}

# need_node_packages: the development tools of package.json, in node_modules.
need_node_packages() {
  local stamp ready=$ROOT/node_modules/.ready
  need_programs node:nodejs npm:npm
  stamp=$(cat "$ROOT/package.json" "$ROOT/package-lock.json" | cksum)
  [ "$(cat "$ready" 2>/dev/null)" != "$stamp" ] || return 0
  say "installing Node packages in $ROOT/node_modules"
  (cd "$ROOT" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error) >&2
  echo "$stamp" >"$ready"
}

# find_python X.Y: prints the path of that Python.
find_python() {
  local candidate own=$TORCHDBG_DEV/python$1
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python "$own/bin/python"; do
    "$candidate" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && return
  done
  command -v micromamba >/dev/null || die "Python $1 is needed. Install it, or micromamba."
  micromamba create -q -y -p "$own" -c conda-forge "python=$1" >&2
  echo "$own/bin/python"
}

# need_torch TORCH_VERSION PYTHON_VERSION: prints the path of an interpreter that has it.
need_torch() {
  local home=$TORCHDBG_DEV/torch$1-py$2 python packages=("torch==$1" numpy debugpy)
  if [ ! -e "$home/.ready" ]; then
    say "installing torch $1 for Python $2 in $home"
    python=$(find_python "$2") || exit
    "$python" -m venv "$home" || exit
    # uv shares CUDA's libraries between environments, but does not read pip's configuration.
    { [ "$1" = 2.6.0 ] && "$VENV/bin/uv" pip install -q -p "$home/bin/python" "${packages[@]}"; } >&2 ||
      "$home/bin/pip" install -q "${packages[@]}" >&2 || exit
    touch "$home/.ready"
  fi
  echo "$home/bin/python"
}

# need_torchvision: torchvision and Pillow, in an environment that borrows torch 2.6.0.
need_torchvision() {
  local home=$TORCHDBG_DEV/torchvision python folder
  [ ! -e "$home/.ready" ] || return 0
  python=$(need_torch 2.6.0 3.11) || exit
  say "installing torchvision in $home"
  "$python" -m venv --without-pip "$home"
  folder=lib/python3.11/site-packages
  echo "${python%/bin/python}/$folder" >"$home/$folder/torch.pth"
  "$home/bin/python" -m pip install -q --disable-pip-version-check --no-deps --no-compile \
    torchvision==0.21.0 pillow >&2
  touch "$home/.ready"
}

# need_demo_torch: torch 2.6.0 with its source. Prints the interpreter's path.
need_demo_torch() {
  local version python
  version=$(python3 -c 'import sys; print(f"3.{min(sys.version_info[1], 13)}")')
  python=$(need_torch 2.6.0 "$version") || exit
  "$VENV/bin/torchdbg" source fetch --python "$python" >/dev/null || exit
  echo "$python"
}

# need_editor: VS Code as a server, and a browser to drive it in.
need_editor() {
  local version=4.114.0 home=$TORCHDBG_DEV/code-server
  if [ "$(cat "$home/.ready" 2>/dev/null)" != $version ]; then
    command -v micromamba >/dev/null || die "micromamba is needed, for conda-forge's code-server."
    say "installing code-server in $home"
    micromamba create -q -y -p "$home" --override-channels -c conda-forge code-server=$version >&2
    echo $version >"$home/.ready"
  fi
  command -v chromium >/dev/null || install_packages chromium fonts-dejavu-core
}

# need_test_environments: torchdbg, the editor, and each torch that the tests debug.
need_test_environments() {
  local versions python stamp packages=(expecttest ninja packaging setuptools)
  need_torchdbg '[dev]'
  need_programs git:git setpriv:util-linux ip:iproute2 cmake:cmake ninja:ninja-build
  need_node_packages
  # It overlaps with torch's downloads. If those fail, it is still not left running.
  trap wait EXIT
  need_editor &
  for versions in 2.6.0:3.11 2.6.0:3.12 2.13.0:3.11; do
    python=$(need_torch "${versions%:*}" "${versions#*:}") || exit
    # These are for PyTorch's operator samples, and for building extensions.
    stamp=${python%/bin/python}/.ready-for-tests
    [ "$(cat "$stamp" 2>/dev/null)" != "${packages[*]}" ] || continue
    "$python" -m pip install -q --disable-pip-version-check "${packages[@]}" >&2
    echo "${packages[*]}" >"$stamp"
  done
  wait $!
  trap - EXIT
}

# need_transformers: Hugging Face's library and distilgpt2, beside the torch 2.13.0 that is there.
need_transformers() {
  local home=$TORCHDBG_DEV/transformers python site='import site; print(site.getsitepackages()[0])'
  [ ! -e "$home/.ready" ] || return 0
  python=$(need_torch 2.13.0 3.11) || exit
  say "installing transformers and distilgpt2 in $home"
  "$python" -m venv --without-pip "$home"
  "$python" -c "$site" >"$("$home/bin/python" -c "$site")/torch.pth"
  "$home/bin/python" -m pip install -q --disable-pip-version-check --no-compile transformers >&2
  "$home/bin/hf" download distilbert/distilgpt2 config.json model.safetensors tokenizer.json \
    tokenizer_config.json --local-dir "$home/distilgpt2" >&2
  touch "$home/.ready"
}

# need_conda_torch TORCH_VERSION: conda-forge's build, which has another compiler, ABI and layout.
need_conda_torch() {
  local home=$TORCHDBG_DEV/torch$1-conda
  [ ! -e "$home/.ready" ] || return 0
  command -v micromamba >/dev/null || die "micromamba is needed, for conda-forge's torch."
  say "installing conda-forge's torch $1 in $home"
  # It leaves pybind11 unpinned, and the bindings need the headers that they were built with.
  micromamba create -q -y -p "$home" --override-channels -c conda-forge \
    python=3.12 "pytorch=$1=cpu_generic*" "pybind11<3" numpy >&2
  touch "$home/.ready"
}
