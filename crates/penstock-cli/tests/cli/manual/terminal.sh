# shellcheck shell=bash
# Comes before each example, and keeps its commands to the test's own server and folder.
set -eo pipefail

# Only these programs can be found.
programs=$(type -P cat curl cut grep gzip head jq mkdir mktemp redis-cli seq sleep sort tail wc)
# shellcheck disable=SC2123
PATH=/dev/null
for program in $programs; do hash -p "$program" "${program##*/}"; done

refuse() {
  echo "The test does not run: $*" >&2
  return 1
}

command_not_found_handle() { refuse "$@"; }

penstock() {
  [[ $1 != serve && $* != *--admin* ]] || refuse penstock "$@" || return
  "$BINARY" "$@"
}

# The binary under test is the one that cargo would install.
cargo() { [[ $* == "install --locked --path crates/penstock-cli" ]] || refuse cargo "$@"; }

# The last route takes any other address to a port that cannot be open.
curl() {
  # shellcheck disable=SC2086
  command curl --silent --show-error --noproxy '*' $ROUTES --connect-to ::127.0.0.1:0 \
    --dump-header "$(mktemp "$HEADS/XXXXXX")" "$@"
}

redis-cli() {
  [[ "$1 $2" == "-p 6380" ]] || refuse redis-cli "$@" || return
  command redis-cli -e -p "$RESP_PORT" "${@:3}"
}
