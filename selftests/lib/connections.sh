# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the tests.
#
# Live connections, as cmxctl lists them. Source core.sh, net.sh and cm.sh first.

PORT=7001

# Whether the module may ask a driver about another program's QP. Reading kallsyms is slow.
can_query_qps() {
	kernel_before 7.2 || return 0
	need_modules ib_core && grep -qw rdma_restrack_begin_del /proc/kallsyms
}

# listed "FIELD..." [OPTION...]: these fields of each connection, sorted, with commas between.
listed() {
	cmxctl connections --json "${@:2}" |
		jq -rs --arg fields "$1" \
			'map([.[$fields | splits(" ")] | tostring] | join(" ")) | sort | join(", ")'
}

# is_listed WANTED "FIELD..." [OPTION...]: a condition for wait_for.
is_listed() { [[ $(listed "${@:2}") == "$1" ]]; }

# assert_listed WANTED "FIELD..." [OPTION...]
assert_listed() { assert_eq "$(listed "${@:2}")" "$1" "$2"; }

# ids_of SIDE [OPTION...]: with commas between.
ids_of() {
	cmxctl connections --json "${@:2}" |
		jq -rs --arg side "$1" 'map(select(.side == $side) | .id) | join(",")'
}

# programs_connect ADDRESS COUNT [OPTION...]: two programs, with that many connections between
# them. The server is at the far end if ADDRESS is. Sets CLIENT and SERVER, their process ids.
# The options are the client's.
programs_connect() {
	local where=()

	[[ $1 == "$ADDR4" || $1 == "$ADDR6" ]] || where=(in_peer)
	cm_peer_start "$TMP/server" "${where[@]}" listen "$1" $PORT
	SERVER=$!
	cm_peer_start "$TMP/client" -n "$2" "${@:3}" connect "$1" $PORT
	CLIENT=$!
	both_have "$2" ESTABLISHED
}

# both_have COUNT EVENT
both_have() {
	wait_for 60 has_lines "$TMP/client" "$@"
	wait_for 60 has_lines "$TMP/server" "$@"
}

# fails_with STATUS REGEX CMD...
fails_with() {
	local said status=0

	said=$("${@:3}" 2>&1) || status=$?
	assert_match "$status: $said" "^$1: .*$2" "${*:3}"
}

# The guest's cmxctl may lie where other users cannot look, so they get it as an open file.
cmxctl_as_nobody() {
	setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3 "$@" \
		3<"$(type -P cmxctl)"
}
