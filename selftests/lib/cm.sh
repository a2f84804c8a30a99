# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Knobs, rules and CM messages on the wire. Source core.sh and net.sh first.

# assert_file FILE TEXT
assert_file() {
	local text
	read -r text <"$1"
	assert_eq "$text" "$2" "$1"
}

# set_knob NAME VALUE: until the case ends.
set_knob() {
	local old
	read -r old <"$KNOBS/$1"
	defer write_file "$KNOBS/$1" "$old"
	write_file "$KNOBS/$1" "$2"
}

write_file() { echo "$2" >"$1"; }

# refused FILE TEXT: writing TEXT fails and leaves FILE as it was.
refused() {
	local before
	read -r before <"$1"
	not write_file "$1" "$2" 2>/dev/null
	assert_file "$1" "$before"
}

# assert_logged TEXT...: the kernel has logged each, word for word, in this case.
assert_logged() {
	local text log
	log=$(klog)
	for text; do [[ $log == *"$text"* ]] || fail "not in the kernel's log: $text"; done
}

# rule_edit NAME [FILE=VALUE...]
rule_edit() {
	local setting
	for setting in "${@:2}"; do echo "${setting#*=}" >"$RULES/$1/${setting%%=*}"; done
}

rule_remove() { [[ ! -d $RULES/$1 ]] || rmdir "$RULES/$1"; }

# rule_add NAME [FILE=VALUE...]: until the case ends.
rule_add() {
	mkdir "$RULES/$1"
	defer rule_remove "$1"
	rule_edit "$@"
}

# probe_armed: asks the kernel, not the module.
probe_armed() {
	local list=/sys/kernel/debug/kprobes/list
	[[ -e $list ]] || mount -t debugfs none /sys/kernel/debug || fail "there is no debugfs"
	[[ $(<"$list") == *ib_send_cm_* ]]
}

# hooked: the kernel's functions that have a hook, sorted, on one line.
hooked() {
	[[ -e $TRACING/enabled_functions ]] || mount -t tracefs none "$TRACING"
	{
		# Those are hooked by rxe_netns and ib_srp_guard.
		awk '/^[a-z_]/ && !/^(ip6?_.*_flow|scsi_host_busy_iter) / { print $1 }' \
			"$TRACING/enabled_functions"
		# On arm64 a kprobe does not go through ftrace.
		! probe_armed || grep -o 'ib_send_cm_[a-z_]*' /sys/kernel/debug/kprobes/list
	} | sort -u | paste -sd ' '
}

# has_lines FILE COUNT TEXT: at least COUNT lines are TEXT.
has_lines() {
	local found
	if (($2 > 1)); then found=$(count_lines "$1" "$3") && ((found >= $2)); return; fi
	[[ $'\n'$(<"$1")$'\n' == *$'\n'"$3"$'\n'* ]]
}

count_lines() { grep -cxF -- "$2" "$1" || true; }

# sniff [NETDEV]: records CM messages until the case ends, for `wire`.
sniff() {
	WIRE=$TMP/wire
	: >"$WIRE"
	spawn cm_sniff "${1:-$NETDEV}" >>"$WIRE"
	wait_for 60 test -s "$WIRE"
}

# fields_of FILE "FIELD..." NAME=VALUE...: these fields of each line that has those values.
fields_of() {
	awk -v fields="$2" -v wanted="${*:3}" '
		BEGIN { n = split(fields, field); split(wanted, want) }
		{
			for (i in want) if (!index(" " $0 " ", " " want[i] " ")) next
			for (i = 1; i <= NF; i++) { split($i, pair, "="); value[pair[1]] = pair[2] }
			for (i = 1; i <= n; i++) printf "%s%s", value[field[i]], i < n ? " " : "\n"
		}' "$1"
}

# wire "FIELD..." NAME=VALUE...: fields_of the messages.
wire() { fields_of "$WIRE" "$@"; }

wire_count() {
	local found
	mapfile found < <(wire type "$@")
	echo ${#found[@]}
}

# wire_distinct NAME=VALUE...: the count without resends.
wire_distinct() { wire id "$@" | sort -u | wc -l; }

# wire_has COUNT NAME=VALUE...: a condition for wait_for.
wire_has() { (($(wire_count "${@:2}") >= $1)); }

# assert_sent COUNT NAME=VALUE...: exactly that many, from a sender that has finished.
assert_sent() {
	wait_for 60 wire_has "$@" || log "$(<"$WIRE")"
	assert_eq "$(wire_count "${@:2}")" "$1" "messages with ${*:2}"
}

# assert_wire "FIELD..." "VALUE..." NAME=VALUE...: in every such message, and there is one.
assert_wire() {
	local value
	wait_for 60 wire_values "$1" "${@:3}"
	while read -r value; do assert_eq "$value" "$2" "$1 of ${*:3}"; done <<<"$VALUES"
}

wire_values() { VALUES=$(wire "$@") && [[ $VALUES ]]; }

# assert_interval MS NAME=VALUE...: such messages are sent every MS milliseconds.
# Load stretches an interval, or shortens it a little when ticks come late. So this
# judges the shortest, and only tells it from half as much and from the kernel's own.
assert_interval() {
	local shortest
	shortest=$(wire ms "${@:2}" |
		awk 'NR == 2 || (NR > 2 && $1 - last < min) { min = $1 - last } { last = $1 }
			END { print min }')
	assert_range "$shortest" $(($1 * 6 / 10)) 4000 "shortest interval of ${*:2}"
}

# cm_peer_start LOG [in_peer] ARGUMENT...: runs cm_peer until the case ends, as $!,
# and waits until it listens or has sent its requests.
cm_peer_start() {
	local log=$1 start=spawn
	shift
	[[ $1 != in_peer ]] || { start=spawn_in_peer && shift; }
	: >"$log"
	$start cm_peer "$@" >>"$log"
	wait_for 300 test -s "$log"
}

# api COMMAND...: has modules/rust/api_user.rs do something.
API=/sys/module/api_user/parameters/command
api() { echo "$*" >$API; }

# api_fails MESSAGE COMMAND...: with the errno that has this message.
api_fails() { assert_match "$(api "${@:2}" 2>&1 || true)" "$1" "outcome of '${*:2}'"; }

# api_holds COUNT: that many connections.
api_holds() { [[ $(<$API) == "$1 "* ]]; }

# statistic_reaches NAME COUNT
statistic_reaches() { (($(<"$STATISTICS/$1") >= $2)); }
