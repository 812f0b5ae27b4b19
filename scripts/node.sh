#!/bin/sh
# What the cluster files run on each node: `node.sh install`, and then `node.sh ray start ...`.
# A node needs only the requirements.txt beside this script, since each launch sends its own code.
#
# `install` reads these variables, and uv's own (UV_*):
#   PYTHON           A Python version or interpreter. Default: the version in the first line of requirements.txt.
#   WHEEL_DIRECTORY  A directory of wheels, including uv's, to install from instead of the package index.
set -eu
node_directory=$(cd "$(dirname "$0")" && pwd)
environment=$node_directory/.venv
requirements=$node_directory/requirements.txt

install_environment() {
    # A lab's nodes may share one home directory.
    exec 9> "$node_directory/.install.lock"
    flock 9
    python=${PYTHON:-$(sed -n '1s/^# python==\([0-9.]*\).*/\1/p' "$requirements")}
    python=${python:-python3}
    if [ -x "$environment/bin/python" ] && print_installation | cmp -s - "$node_directory/installed.txt"; then
        return
    fi
    rm -f "$node_directory/installed.txt"

    if [ -n "${WHEEL_DIRECTORY:-}" ]; then
        set -- --no-index --find-links "$WHEEL_DIRECTORY"
    fi
    # uv is upgraded each time, because it can install only the Python versions that preceded its release.
    [ -x "$node_directory/.uv/bin/pip" ] || python3 -m venv "$node_directory/.uv"
    "$node_directory/.uv/bin/python" -m pip install --quiet --disable-pip-version-check --upgrade "$@" uv
    uv=$node_directory/.uv/bin/uv
    export UV_PYTHON_INSTALL_DIR="$node_directory/python"
    # The previous environment is replaced only after the new one's interpreter has been found.
    "$uv" venv --quiet --no-project --clear --python "$python" "$environment"
    "$environment/bin/python" -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("dyssweep needs Python 3.11 to 3.13. Name one in setup_commands, as in: PYTHON=3.11.9 sh ...")'
    "$uv" pip install --quiet --python "$environment/bin/python" "$@" --requirements "$requirements"
    print_installation > "$node_directory/installed.txt"
}

# An environment that has these contents is left alone, since another node that shares it may be running.
print_installation() {
    cat "$requirements"
    printf %s "${PYTHON:-}"
}

# `ray down` looks for `ray` on the login shell's PATH.
add_environment_to_path() {
    line="export PATH=\"\$PATH:$environment/bin\""
    grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >> ~/.bashrc
}

# torch's wheel includes its own CUDA libraries. A toolkit on LD_LIBRARY_PATH takes precedence over some of them, and
# convolutions then fail on the mixed versions. A directory that holds the driver (libcuda) is kept.
remove_cuda_library_directories() {
    kept_directories=
    remaining_directories=${LD_LIBRARY_PATH:-}:
    while [ -n "$remaining_directories" ]; do
        directory=${remaining_directories%%:*}
        remaining_directories=${remaining_directories#*:}
        if [ -n "$directory" ] && ! is_cuda_toolkit_directory "$directory"; then
            kept_directories=${kept_directories:+$kept_directories:}$directory
        fi
    done
    export LD_LIBRARY_PATH="$kept_directories"
}

is_cuda_toolkit_directory() {
    [ ! -e "$1/libcuda.so.1" ] || return 1
    for library in cudnn cublas cudart cupti nccl nvJitLink nvrtc; do
        for path in "$1/lib$library"*.so*; do
            [ ! -e "$path" ] || return 0
        done
    done
    return 1
}

if [ "$1" = install ]; then
    install_environment
    add_environment_to_path
else
    export PATH="$environment/bin:$PATH"
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
    remove_cuda_library_directories
    ulimit -n 65536 2>/dev/null || true
    ray stop
    exec "$@"
fi
