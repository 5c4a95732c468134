# Print the path of Python $1: one that is installed, or else a new one from conda-forge or uv.
# A new one from conda-forge goes in the folder $2.
find_python() {
    uv python find --no-project --system "$1" 2>/dev/null && return
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$2/python$1" --channel conda-forge \
            "python=$1" >&2 || return
        echo "$2/python$1/bin/python"
    else
        uv python install "$1" >&2 && uv python find --no-project --system "$1"
    fi
}
