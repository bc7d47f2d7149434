# shellcheck shell=bash
# What the scripts share: where things are, installing what is missing, and building. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/toolq
venv=$cache/venv
PATH=$PATH:/usr/sbin:/sbin
mkdir -p "$cache"

# The prefix for a command that needs root.
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

# locked NAME COMMAND...: runs the command while no other script holds the lock of that name.
locked() {
    local name=$1
    shift
    (flock 9 && "$@" 9>&-) 9>"$cache/$name.lock"
}

# need_packages PACKAGE...: installs those that are missing, and never removes one to make room.
need_packages() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    have apt-get || die "this is not Debian or Ubuntu; it needs the equivalents of: ${missing[*]}"
    say "Installing ${missing[*]}"
    # One unreachable third-party source fails the update, and need not stop the install.
    quietly "${as_root[@]}" apt-get update || true
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300 "${missing[@]}" ||
        die "could not install ${missing[*]}"
}

# need_command COMMAND PACKAGE...: leaves a command that came from elsewhere as it is.
need_command() {
    have "$1" || need_packages "${@:2}"
}

# Asks for a password now, if sudo wants one, and keeps it valid for the engines that start while this script runs.
need_root() {
    [ "$(id -u)" != 0 ] || return 0
    sudo true || die "a private Docker engine needs root, and sudo refused"
    while kill -0 $$ && sudo --non-interactive true; do sleep 60; done </dev/null >/dev/null 2>&1 &
}

need_build_tools() {
    local packages
    mapfile -t packages <"$root/scripts/build-packages.txt"
    need_packages "${packages[@]}" check
}

need_fuzz_tools() {
    need_build_tools
    need_packages clang libclang-rt-dev libcjson-dev
}

need_release_tools() {
    need_build_tools
    need_packages git debhelper
    need_conda libraries libhiredis=1.3.0 librdkafka=2.14.1
}

need_redis() {
    need_command redis-server redis-server
    need_command redis-cli redis-tools
}

need_kafka() {
    "$root/scripts/kafka" >/dev/null
}

# All that scripts/engine and scripts/image use.
need_docker() {
    need_command dockerd docker.io
    need_command docker docker-cli # a package of its own since Debian 13
    need_command mount mount
    need_command ip iproute2
    need_command iptables iptables
    if grep -qs Y /sys/module/apparmor/parameters/enabled; then
        need_command apparmor_parser apparmor
    fi
}

need_podman() {
    need_command podman podman
    need_command runc runc
}

need_image_tools() {
    need_packages mmdebstrap busybox-static git
}

# download_package PACKAGE...: fetches the first that this release has.
download_package() {
    local package
    for package; do
        apt-get download "$package" >/dev/null 2>&1 && return
    done
    return 1
}

# unpack_program NAME PACKAGE...: for a package that, if installed, would start a service on all addresses.
unpack_program() {
    local name=$1 dir=$cache/$1.unpacking
    shift
    [ ! -x "$cache/$name" ] || return 0
    say "Unpacking $name in $cache"
    rm -rf "$dir" && mkdir "$dir" && cd "$dir" || return
    if ! download_package "$@"; then
        quietly "${as_root[@]}" apt-get update || true
        download_package "$@" || return
    fi
    dpkg -x ./*.deb . && mv "usr/bin/$name" "$cache/" && rm -rf "$dir"
}

# need_program NAME PACKAGE...: leaves $cache/NAME.
need_program() {
    locked "$1" unpack_program "$@" || die "could not fetch $1; put the program in $cache"
}

need_registry() {
    need_program docker-registry docker-registry
}

need_promtool() {
    need_program promtool promtool prometheus # a package of its own since Debian 13
}

conda_installer() {
    type -P micromamba mamba conda | head -n 1 || true
}

# install_conda DIR PACKAGE...
install_conda() {
    local dir=$1 installer
    shift
    [ "$(cat "$dir/packages" 2>/dev/null)" != "$*" ] || return 0
    installer=$(conda_installer)
    [ -n "$installer" ] || die "installing $* from conda-forge needs micromamba, mamba or conda on the PATH"
    say "Installing $* in $dir"
    rm -rf "$dir"
    MAMBA_ROOT_PREFIX=$cache/mamba quietly "$installer" create --yes --prefix "$dir" \
        --override-channels --channel conda-forge "$@" && printf '%s\n' "$*" >"$dir/packages"
}

# need_conda NAME PACKAGE=VERSION...: leaves the programs of those conda-forge packages in $cache/conda/NAME/bin.
need_conda() {
    locked conda install_conda "$cache/conda/$1" "${@:2}" || die "could not install ${*:2}"
}

# All that scripts/cluster uses. Puts kubectl and the servers on the PATH.
need_cluster() {
    need_docker # which brings containerd and runc
    need_command socat socat
    need_command curl curl
    need_command openssl openssl
    need_packages containernetworking-plugins
    need_conda kubernetes kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
    PATH=$cache/conda/kubernetes/bin:$PATH
}

# install_venv DIR REQUIREMENTS_FILE
install_venv() {
    cmp -s "$2" "$1/requirements.txt" && "$1/bin/python" -c '' && return
    say "Installing Python packages in $1"
    need_packages python3 python3-venv
    python3 -m venv --clear "$1" && quietly "$1/bin/pip" install --requirement "$2" && cp "$2" "$1/requirements.txt"
}

need_python_tools() {
    locked venv install_venv "$venv" "$root/scripts/requirements.txt" ||
        die "could not install the Python tools"
}

# build DIR [CONFIGURE_OPTION...]: leaves DIR/toolq. Configures again only when the options change.
build() {
    local dir=$1
    shift
    say "Building in ${dir#"$root"/}"
    [ "$root/configure" -nt "$root/configure.ac" ] || (cd "$root" && quietly ./autogen.sh) || die "autogen.sh failed"
    mkdir -p "$dir"
    if [ ! -f "$dir/Makefile" ] || [ "$(cat "$dir/options" 2>/dev/null)" != "$*" ]; then
        rm -f "$dir/options"
        (cd "$dir" && quietly "$root/configure" "$@" && quietly make clean) || die "configure failed"
        printf '%s\n' "$*" >"$dir/options"
    fi
    quietly make -C "$dir" -j"$(nproc)" || die "the build failed"
}
