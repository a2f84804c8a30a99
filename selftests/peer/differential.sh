#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# srpt_rs answers as ib_srpt does. The lists in differential/ run against each in
# turn, and the transcripts may differ only as differences.sed there says.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

LISTS=$SELFTESTS/differential
INVALID_FIELD='sense=5/24/00 raw_sense=700005000000000a0000000024(00*83)'
export SRP_PEER_RAW_SENSE=1

list() { sed -E '/^(#|$)/d' "$LISTS/$1"; }

# converse LIST [PREFIX]: srp_peer's answer to each line, after the line's name.
converse() {
	list "$1" | sed -E "s/^(\S+)\s*/echo text=@\1\n${2-} /" | cat <(echo "${FIRST-}") - |
		srp_peer "$ADDR4" "$SRP_PORT" |
		awk '/^@/ { name = substr($0, 2); next } name { print name ": " $0 }'
}

record_commands() { FIRST="$LOGIN immediate=68" converse commands; }

record_logins() {
	converse logins "$LOGIN"
	put "$TPG/enable" 0
	echo "disabled: $(srp_peer "$ADDR4" "$SRP_PORT" <<<"$LOGIN")"
	put "$TPG/enable" 1
}

# try_writes FILE VALUE...
try_writes() {
	local value outcome now

	for value in "${@:2}"; do
		outcome=ok
		put "$1" "$value" 2>"$TMP/error" || read -r outcome <"$TMP/error"
		read -r now <"$1"
		echo "write $value to ${1##*/}: ${outcome##*: }, now $now"
	done
}

# try_names PARENT NAME...
try_names() {
	local paths=("${@:2}") path made=()

	paths=("${paths[@]/#/$1/}")
	env mkdir -v "${paths[@]}" 2>&1 || true
	for path in "${paths[@]}"; do [[ ! -d $path ]] || made+=("$path"); done
	((${#made[@]} == 0)) || rmdir "${made[@]}"
}

record_configfs() {
	local words

	cd "$TPG"
	find ../../{version,discovery_auth} . -path ./lun -prune -o -path './acls/*/lun_*' -prune \
		-o -type f -printf 'mode of %p: %m\n' | sed -E 's/0x[0-9a-f]{32}/ACL/' | sort
	grep -r '' attrib ../../version | sed 's/^/default of /' | sort
	while read -ra words; do
		"try_${words[0]}" "${words[@]:1}"
	done < <(list configfs)
	cd - >/dev/null
}

# record TARGET: in a subshell, so that it ends with nothing configured.
record() (
	local part

	DEFERRED=()
	trap run_deferred EXIT
	target_load "$1"
	peer_identify
	tpg_add "" 1
	backstore_block disk 8
	put "$BACKSTORE/wwn/vpd_unit_serial" 1111
	lun_add 0
	backstore_file file 8
	put "$BACKSTORE/wwn/vpd_unit_serial" 2222
	lun_add 1
	acl_add ""
	for part in commands logins configfs; do
		"record_$part" >"$TMP/$part.$1"
	done
	[[ ! ${CMX_TRANSCRIPTS-} ]] || cp "$TMP"/*."$1" "$CMX_TRANSCRIPTS"
)

setup() {
	rig_loop rxe
	record ib_srpt
	record srpt_rs
	# There ib_srpt takes every command for SIMPLE, where LIO should refuse ACA.
	! kernel_before 7.2 || sed -i "/^aca:/c aca: status=02 $INVALID_FIELD" "$TMP/commands.ib_srpt"
}

same_but_for_the_listed() {
	local lines
	lines=$(wc -l <"$TMP/$1.srpt_rs")

	assert_range "$lines" "$(list "$1" | wc -l)" 1000 "answers"
	sed -Ef "$LISTS/differences.sed" "$TMP/$1.ib_srpt" |
		diff -U0 --label expected --label srpt_rs - "$TMP/$1.srpt_rs"
}

run_tests "same_but_for_the_listed "{commands,logins,configfs}
