# Sourced by the scripts that need files from Debian 13. They come through the system's own mirror,
# and nothing is installed.

# use_trixie DIR: keeps apt's state in DIR, and reads the lists of packages and sources.
use_trixie() {
    mkdir -p "$1/lists/partial" "$1/archives/partial"
    state=$(cd "$1" && pwd)
    # Debian's is the one that has this release's suite.
    mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
        sed -n "s/^$(. /etc/os-release && [ "$ID" = debian ] && echo "$VERSION_CODENAME") //p" | head -n 1)
    if [ -z "${mirror:=${DEBIAN_MIRROR:-}}" ]; then
        echo "apt knows no Debian mirror here: set DEBIAN_MIRROR, and install debian-archive-keyring" >&2
        exit 1
    fi
    printf "%s [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror %s main\n" \
        deb trixie deb-src trixie deb trixie-backports >"$state/sources.list"
    : >"$state/status"
    private apt-get update
}

# private TOOL ARGS...: runs one of apt's tools on that state.
private() {
    tool=$1
    shift
    "$tool" -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$state/lists" -o Dir::State::Status="$state/status" \
        -o Dir::Cache="$state" -o Dir::Cache::Archives="$state/archives" \
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true -o Acquire::Retries=3 "$@"
}
