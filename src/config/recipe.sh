#!/bin/sh
# Usage: recipe.sh auto|pip|npm [SYSTEM_PACKAGE...] -- [LANGUAGE_PACKAGE...]
#
# Runs as root in the base image. Any change to this file gives every built image a new tag.
set -eu
umask 022
exec 2>&1 # so that an error stays at the end of the log

fail() {
    echo "toolq: $*"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# before_separator COMMAND WORD...: runs the command on the words before "--".
before_separator() {
    keep=true
    for word; do
        shift
        [ "$word" != -- ] || keep=false
        if $keep; then set -- "$@" "$word"; fi
    done
    "$@"
}

install_system_packages() {
    if have apt-get; then
        apt-get update -q
        DEBIAN_FRONTEND=noninteractive apt-get install -q --yes --no-install-recommends -- "$@"
        apt-get clean
        rm -rf /var/lib/apt/lists/*
    elif have apk; then
        apk add --no-cache -- "$@"
    else
        fail "the base image has neither apt-get nor apk: choose another, or remove system_packages"
    fi
}

have_pip() {
    [ -n "$python" ] && "$python" -c 'import pip' 2>/dev/null
}

# The image is the environment, so PEP 668's guard does not apply. Older pips ignore the variables.
install_with_pip() {
    PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore \
        "$python" -m pip install --no-cache-dir --no-input --disable-pip-version-check -- "$@"
}

# From any directory, both require() and import end their search at /node_modules.
install_with_npm() {
    [ ! -e /node_modules ] || fail "the base image has a /node_modules already: choose one without"
    mkdir -p /opt/toolq-npm /usr/local/bin
    npm install --prefix /opt/toolq-npm --cache /opt/toolq-npm/cache \
        --no-audit --no-fund --no-update-notifier -- "$@"
    rm -rf /opt/toolq-npm/cache
    ln -s /opt/toolq-npm/node_modules /node_modules
    for program in /node_modules/.bin/*; do
        [ ! -e "$program" ] || ln -sf "$program" /usr/local/bin/
    done
}

install_language_packages() {
    found=
    if [ "$manager" != npm ] && have_pip; then found=pip; fi
    if [ "$manager" != pip ] && have npm; then found=${found}npm; fi
    case $found in
    pip) install_with_pip "$@" ;;
    npm) install_with_npm "$@" ;;
    pipnpm) fail "the base image has both pip and npm: set package_manager to the one for language_packages" ;;
    *)
        [ "$manager" != auto ] || manager="pip or npm"
        fail "the base image has no $manager: choose another, or install it through system_packages"
        ;;
    esac
}

# A sandbox cannot write .pyc files, and slim images ship none. A file that does not compile is no fault.
compile_python() {
    "$python" -c '
import compileall, re, sys
for directory in filter(None, sys.path):
    compileall.compile_dir(directory, quiet=2, rx=re.compile("/tests?/"))
' 2>/dev/null || true
}

manager=$1
shift
[ "$1" = -- ] || before_separator install_system_packages "$@"
while [ "$1" != -- ]; do shift; done
shift
python=$(command -v python3 || command -v python || true)
[ $# = 0 ] || install_language_packages "$@"
[ -z "$python" ] || compile_python
