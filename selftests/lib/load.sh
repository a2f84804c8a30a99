# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the tests.
#
# Running cmxctl, and a server for its load generator. Source net.sh first.

# ctl STATUS ARGUMENT...: runs cmxctl, which must exit with STATUS. Sets OUT.
ctl() {
	local status=0

	OUT=$("${AS[@]}" cmxctl "${@:2}" 2>&1) || status=$?
	((status == $1)) || fail "cmxctl ${*:2}: status $status, wanted $1: $OUT"
}

# ctl_as_nobody STATUS ARGUMENT...: the same without root.
ctl_as_nobody() {
	local AS=(setpriv --reuid=65534 --regid=65534 --clear-groups)
	ctl "$@"
}

# says TEXT: OUT must hold it.
says() { [[ $OUT == *"$1"* ]] || fail "no '$1' in: $OUT"; }

# value KEY...: a number or a word from the JSON in OUT. Each key is looked for
# after the one before.
value() { find_value "$@" && echo "$VALUE"; }

find_value() {
	local rest=$OUT key

	for key; do
		[[ $rest == *"\"$key\": "* ]] || fail "no $* in: $OUT"
		rest=${rest#*"\"$key\": "}
	done
	rest=${rest%%[,$'\n']*}
	VALUE=${rest//\"/}
}

# has KEY... VALUE
has() { find_value "${@:1:$#-1}" && assert_eq "$VALUE" "${!#}" "${*:1:$#-1}"; }

# serve NAMESPACE ARGUMENT...: starts a server, here if NAMESPACE is empty.
# Sets SERVER to its process and SERVED to the file that takes its output.
serve() {
	SERVED=$(mktemp -p "$TMP")
	spawn ${1:+nsenter "--net=/run/netns/$1"} cmxctl load serve --json "${@:2}" \
		>"$SERVED" 2>"$SERVED.log"
	SERVER=$!
	wait_for 60 grep -qs . "$SERVED.log"
	assert_match "$(<"$SERVED.log")" ^Listening "the server"
}

qps_are() { [[ $(rdma resource show qp | grep -c 'type RC') == "$1" ]]; }
