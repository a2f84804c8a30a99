# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The record of connections. Source cm.sh first.

RING=$TRACING/instances/rdma_cmx

record_on() {
	need_command cmxctl jq
	load_module rdma_cmx
	ENTRIES=$TMP/entries
	cmxctl record on >/dev/null
	defer rmdir "$RING"
}

# Turns cmxctl's JSON into lines of NAME=VALUE words, with an empty value for null.
as_words() {
	jq -r 'del(.explanation, .remedy) | [to_entries[] | "\(.key)=\(.value // "")"] | join(" ")'
}

# Fills ENTRIES.
record_read() { cmxctl events --json | as_words >"$ENTRIES"; }

# entry_count NAME=VALUE...
entry_count() {
	local found
	mapfile found < <(fields_of "$ENTRIES" seq "$@")
	echo ${#found[@]}
}

# record_has COUNT PORT: a condition for wait_for, which is much cheaper than record_read.
record_has() { (($(grep -c " port=$2 " "$RING/trace" || true) >= $1)); }

# recorded PORT "NAME=VALUE..."...: the port has one entry like each of these, and no other.
recorded() {
	local port=$1 wanted count=$(($# - 1))
	shift

	wait_for 60 record_has $count "$port" || true
	record_read
	for wanted in "" "$@"; do
		# shellcheck disable=SC2086 # Several words.
		(($(entry_count "port=$port" $wanted) == count)) ||
			fail "wanted $count of '$wanted' in: $(grep " port=$port " "$ENTRIES")"
		count=1
	done
}

# tally DEVICE connects|accepts WORD...: the count on that line of its file in sysfs.
tally() {
	local directory line

	for directory in /sys/module/rdma_cmx/devices/*; do
		file_is "$directory/name" "$1" || continue
		while read -r line; do
			[[ ${line% *} != "${*:3}" ]] || { echo "${line##* }" && return; }
		done <"$directory/$2"
	done
	echo 0
}
