#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# cmxctl changes, saves and restores the kernel's settings, all or nothing.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/load.sh"
. "$(dirname "$0")/../lib/cm.sh"

remove_rules() { find "$RULES" -mindepth 1 -maxdepth 1 -exec rmdir {} +; }

fresh() {
	load_module rdma_cmx
	defer remove_rules
}

missing_things_are_named() {
	ctl 3 status
	says "modprobe rdma_cmx"
	fresh
	OUT=$(unshare -m sh -c 'umount -l /sys/kernel/config; cmxctl status; echo "status $?"' 2>&1)
	says "configfs is not mounted"
	says "status 3"
	ctl_as_nobody 4 set --retries 1
	says "run cmxctl as root"
	ctl 3 load serve 192.0.2.1
	says "modprobe rdma_load"
}

durations_become_codes() {
	fresh
	ctl 0 set --timeout 500ms --retries 3 --disconnect-timeout 1min
	says "timeout code 17 (512 ms) and 3 retries; the accepting side gets code 18"
	assert_eq "$(<"$KNOBS"/cm_timers) $(<"$KNOBS"/disconnect_timeout_ms)" "17 3 60000"
	ctl 0 rule set far --destination 192.0.2.9/24 --timeout 16s --json
	has give_up_ms "$(<"$RULES"/far/give_up_ms)"
	assert_eq "$(cd "$RULES"/far && cat destination cm_response_timeout enable | xargs)" \
		"192.0.2.0/24 22 1"
	ctl 0 rule disable far
	ctl 0 status --json
	has rules enable false
	has settings wait_per_try_ms "$(<"$KNOBS"/wait_per_try_ms)"
	ctl 0 rule remove far
	ctl 3 rule remove far
}

all_files() { grep -r . "$KNOBS" "$RULES" | sort; }

a_saved_file_brings_everything_back() {
	local before

	fresh
	ctl 0 set --timeout-code 12 --backlog 7 --disconnect-rate 0 --disconnect-timeout 3s
	ctl 0 rule set 'a "b"' --device 7 --port 4420 --retries 2
	mkdir "$RULES"/off
	before=$(all_files)
	ctl 0 save "$TMP/new/saved"
	remove_rules
	unload_module rdma_cmx
	insert_module rdma_cmx
	mkdir "$RULES"/stranger
	ctl 0 restore "$TMP/new/saved"
	assert_eq "$(cat "$KNOBS"/{cm_timers,listen_backlog} "$RULES"/*/{port,enable} | xargs)" \
		"12 15 7 4420 any 1 0"
	assert_eq "$(all_files)" "$before"
	ctl 0 save -
	assert_eq "$OUT" "$(<"$TMP/new/saved")"
	echo 5 >"$RULES/a \"b\"/port"
	ctl 1 save "$TMP/new/saved"
	says "edits that are not in force"
}

# tuning_is DIRECTORY VALUES
tuning_is() {
	assert_eq "$(cd "$1" && cat pacing ack_timeout retry_count rnr_retry min_rnr_timer tos | xargs)" "$2"
}

tuning_is_set_saved_and_restored() {
	local i=inherit

	fresh
	ctl 0 save "$TMP/plain"
	ctl 0 set --give-up-after 3s --pacing auto --ack-timeout 70ms --dscp 26
	says "has been silent for 3 s"
	assert_eq "$(<"$KNOBS"/give_up_ms)" 3000
	ctl 0 rule set a --port 4420,4421 --destination 192.0.2.9/24,::1 --give-up-after 1s \
		--pacing off --retry-count 2 --rnr-retry 0 --min-rnr-timer 1.3ms --tos 1 --json
	has dead_link_ms "$(<"$RULES"/a/dead_link_ms)"
	ctl 0 save "$TMP/tuned"
	ctl 0 restore "$TMP/plain"
	tuning_is "$KNOBS" "off $i $i $i $i $i"
	ctl 0 restore "$TMP/tuned"
	tuning_is "$KNOBS" "auto 14 $i $i $i 104"
	tuning_is "$RULES"/a "off $i 2 0 14 1"
	assert_eq "$(cd "$RULES"/a && cat port destination give_up_ms | xargs)" \
		"4420,4421 192.0.2.0/24,::1 1000"

	ctl 0 rule set a --give-up-after inherit --pacing inherit
	assert_eq "$(cd "$RULES"/a && cat give_up_ms pacing | xargs)" "3000 $i"
	ctl 0 set --dscp inherit
	# A file from before these settings leaves the host's alone, and gives its rules none.
	ctl 0 restore - <<<$'version = 1\n[host]\nmax_cm_retries = 3\n[rules.a]\nport = 1'
	tuning_is "$KNOBS" "auto 14 $i $i $i $i"
	tuning_is "$RULES"/a "$i $i $i $i $i $i"
}

a_renamed_adapter_is_saved_as_it_is_called_now() {
	fresh
	rig_loop rxe
	ctl 0 rule set a --device "$RDMA_DEV" --retries 1
	ctl 0 rule set b --device "$NETDEV" --retries 1
	rdma dev set "$RDMA_DEV" name renamed
	defer rdma_del renamed
	ctl 0 save "$TMP/renamed"
	says "present name, renamed."
	changes false restore "$TMP/renamed"
	remove_rules
	ctl 0 restore "$TMP/renamed"
	assert_eq "$(cat "$RULES"/*/{device,adapter} | xargs)" "renamed $NETDEV renamed renamed"
}

# The mode can change only while the host's namespace is the only one.
namespace_mode() { wait_for 60 rdma system set netns "$1" 2>/dev/null; }

another_namespace_may_use_an_adapters_name() {
	local namespace

	fresh
	need_modules ib_core
	namespace_mode exclusive
	defer namespace_mode shared
	rig_silent rxe
	namespace=$(in_peer stat -Lc %i /proc/self/ns/net)
	rdma_add namesake rxe lo
	defer rdma_del namesake
	ctl 0 rule set moved --device namesake --retries 1
	ctl 0 rule set stays --device "$RDMA_DEV" --retries 1
	rdma dev set namesake netns "$PEER_NS"
	in_peer rdma dev set namesake name "$RDMA_DEV"
	defer in_peer rdma link delete "$RDMA_DEV"
	assert_file "$RULES/moved/adapter" ""
	assert_file "$RULES/stays/adapter" "$RDMA_DEV"
	ctl 0 metrics
	says "attempts_total{device=\"$RDMA_DEV\",side=\"connect\"} 0"
	says "attempts_total{device=\"$RDMA_DEV\",side=\"connect\",netns=\"$namespace\"} 0"
}

rule_is() { assert_eq "$(cd "$RULES/$1" && cat port max_cm_retries enable pending | xargs)" "$2 0"; }

only_what_is_asked_for_changes() {
	fresh
	ctl 0 rule set a --port 4420 --retries 2
	ctl 3 rule set A --retries 0
	says --match-all
	ctl 3 rule set A --port any --destination ::/0 --retries 0
	not test -e "$RULES"/A
	ctl 2 rule set a --port any
	ctl 2 rule set a --port 1 --match-all
	rule_is a "4420 2 1"

	ctl 0 rule disable a
	ctl 0 rule set a --retries 3
	rule_is a "4420 3 0"
	ctl 0 rule enable a
	rule_is a "4420 3 1"
	ctl 0 rule set all --match-all --retries 1
	ctl 0 rule set all --retries 4
	rule_is all "any 4 1"
}

a_draft_is_not_applied_in_passing() {
	fresh
	ctl 0 rule set a --port 4420 --retries 2
	ctl 0 save "$TMP/draft"
	echo 5 >"$RULES"/a/port
	ctl 1 rule set a --retries 3
	says "edits that are not in force"
	# A restore that was killed leaves the same, and the next one must mend it.
	ctl 0 restore "$TMP/draft"
	rule_is a "4420 2 1"
}

# changes CHANGED ARGUMENT...: says so in its JSON, and leaves as many lines in the journal.
changes() {
	local before
	before=$(klog_count 'cmxctl: ')
	ctl 0 "${@:2}" --json
	has changed "$1"
	assert_eq "$(($(klog_count 'cmxctl: ') - before))" "$([[ $1 == true ]] && echo 1 || echo 0)" \
		"lines that '${*:2}' has logged"
}

# once ARGUMENT...: changes something the first time, and nothing the second.
once() {
	changes true "$@"
	changes false "$@"
}

every_change_is_reported_once() {
	fresh
	once set --pacing auto --dscp 26
	assert_logged "cmxctl: set: host: pacing off -> auto; host: tos inherit -> 104 (DSCP 26)"
	once rule add $'a\nb' --port 1 --port 4420-4430 --device x,y --peer 192.0.2.2/24
	assert_eq "$(cat "$RULES"/a?b/{port,device,destination} | xargs)" "1,4420-4430 x,y 192.0.2.0/24"
	once rule set $'a\nb' --retries host
	assert_logged 'cmxctl: rule: rule "a\nb": max_cm_retries inherit -> host'
	ctl 0 save "$TMP/once"
	once reset
	assert_eq "$(cat "$KNOBS"/{pacing,tos} | xargs) $(ls "$RULES")" "off inherit "
	ctl 0 restore --dry-run "$TMP/once"
	says "host: pacing off -> auto"
	assert_file "$KNOBS/pacing" off
	once restore "$TMP/once"
	ctl 0 rule delete $'a\nb'
	assert_logged 'cmxctl: rule: rule "a\nb": remove'
}

only_the_news_is_printed() {
	fresh
	ctl 0 set --backlog 7 --disconnect-rate 1000
	assert_eq "$OUT" "host: listen_backlog 1024 -> 7"
	ctl 0 rule set a --destination 192.0.2.2/24 --retries 1
	says "192.0.2.2/24 means the whole subnet, 192.0.2.0/24"
	not grep -q iWARP <<<"$OUT"
	rig_loop siw
	ctl 0 set --retries 1
	says "iWARP ignores max_cm_retries"
}

# request_is PORT "TIMEOUT RETRIES": on the wire, and as `rule match` foretells it.
request_is() {
	: >"$WIRE"
	cm_peer_start "$TMP/client" connect "$PEER_ADDR4" "$1"
	assert_wire "timeout retries" "$2" type=REQ
	stop $!
	ctl 0 rule match --peer "$PEER_ADDR4" --port "$1"
	assert_eq "$(awk '/^(cm_response_timeout|max_cm_retries) / { print $2 }' <<<"$OUT" | xargs)" "$2"
}

# The file is as the last cmxctl with one winning rule saved it.
old_rules_give_what_they_gave() {
	fresh
	rig_silent rxe
	sniff
	ctl 0 restore "$SELFTESTS/cmxctl/saved-with-overlapping-rules.toml"
	request_is 4420 "26 7"
	ctl 0 rule set far --retries inherit --pacing off
	request_is 4420 "26 4"
	request_is 1 "26 1"
	ctl 0 rule set here --device "$NETDEV" --retries 2
	request_is 1 "26 2"
}

# forty PREFIX RETRIES: writes a file with that many rules to $TMP/PREFIXRETRIES.
forty() {
	local i

	printf 'version = 1\n[host]\nmax_cm_retries = %d\n' "$2" >"$TMP/$1$2"
	for i in {10..49}; do
		printf '[rules.%s%d]\nport = %d\nmax_cm_retries = %d\n' "$1" "$i" "$i" "$2"
	done >>"$TMP/$1$2"
}

# all_have RETRIES: there are forty rules, and they and the host have that value.
all_have() {
	assert_eq "$(cat "$KNOBS"/max_cm_retries "$RULES"/*/max_cm_retries | uniq -c | xargs)" "41 $1"
}

is_reading() { [[ $(readlink "/proc/$1/fd"/*) == *"$2"* ]]; }

# begin_restore FILE: starts a restore, RESTORE, which a pipe holds up at the rule a30.
begin_restore() {
	local gate=$RULES/a30/device

	mkdir -p "$RULES"/a30
	[[ -p $TMP/gate ]] || mkfifo "$TMP/gate"
	mount --bind "$TMP/gate" "$gate"
	exec {GATE}<>"$TMP/gate"
	# A script's background jobs would ignore SIGINT.
	env --default-signal cmxctl restore "$1" >/dev/null {GATE}>&- &
	RESTORE=$!
	defer stop "$RESTORE" KILL
	wait_for 30 is_reading "$RESTORE" "$gate" || { umount -l "$gate"; return 1; }
	umount -l "$gate"
}

finish_restore() {
	echo any >&"$GATE"
	exec {GATE}>&-
	wait "$RESTORE"
}

# a_change_waits_for_a_restore ARGUMENT...
a_change_waits_for_a_restore() {
	local other

	fresh
	forty a 1
	forty b 2
	cd "$TMP"
	begin_restore a1
	cmxctl "$@" >"$TMP/other" {GATE}>&- &
	other=$!
	wait_for 30 grep -q -- "-> FLOCK .* $other " /proc/locks
	finish_restore
	wait "$other"
	case $1 in
	restore) all_have 2 ;;
	rule) rule_is a49 "49 7 1" ;;
	set) assert_eq "$(<"$KNOBS"/max_cm_retries)" 7 ;;
	save) assert_eq "$(grep -c '^max_cm_retries = 1' "$TMP/other")" 41 ;;
	esac
}

a_signal_does_not_split_a_restore() {
	local signal retries=0

	fresh
	for signal in TERM INT HUP QUIT; do
		forty a $((++retries))
		begin_restore "$TMP/a$retries"
		kill "-$signal" "$RESTORE"
		finish_restore || log "status $? after SIG$signal"
		all_have "$retries"
	done
}

a_full_table_is_replaced() {
	fresh
	forty a 1
	mkdir "$RULES"/old{1..1024}
	ctl 0 restore "$TMP/a1"
	all_have 1
	assert_match "$(klog)" "cmxctl: restore $TMP/a1: host: max_cm_retries .*; and 10[0-9]+ more"
}

a_full_disk_costs_neither_file() {
	local before

	fresh
	mkdir "$TMP/full"
	mount -t tmpfs -o size=64k none "$TMP/full"
	defer umount "$TMP/full"
	ctl 0 save "$TMP/full/saved"
	mkdir "$RULES"/r{1..60}
	ctl 0 save "$TMP/full/saved"
	mkdir "$RULES"/unsaved
	not cp /dev/zero "$TMP/full/fill" 2>/dev/null
	before=$(cd "$TMP/full" && ls -A && cksum saved saved.old)
	ctl 1 save "$TMP/full/saved"
	says "No space left"
	assert_eq "$(cd "$TMP/full" && ls -A && cksum saved saved.old)" "$before"
}

# devices_are_found TYPE TRANSPORT MAX_QP_WR
devices_are_found() {
	fresh
	MTU=1500 rig_loop "$1"
	rdma dev set "$RDMA_DEV" name renamed
	defer rdma_del renamed
	ctl 0 devices "$NETDEV" --json
	has name renamed
	has transport "$2"
	has netdev_mtu 1500
	has rdma_mtu 1024
	has max_qp_wr "$3"
}

# Before Linux 7.3 neither rxe nor siw can move to another namespace.
moving=(another_namespace_may_use_an_adapters_name)
! kernel_before 7.3 || moving=()

run_tests missing_things_are_named durations_become_codes a_saved_file_brings_everything_back \
	tuning_is_set_saved_and_restored a_renamed_adapter_is_saved_as_it_is_called_now \
	"${moving[@]}" only_what_is_asked_for_changes a_draft_is_not_applied_in_passing \
	every_change_is_reported_once only_the_news_is_printed old_rules_give_what_they_gave \
	"a_change_waits_for_a_restore restore b2" "a_change_waits_for_a_restore set --retries 7" \
	"a_change_waits_for_a_restore rule set a49 --retries 7" "a_change_waits_for_a_restore save -" \
	a_signal_does_not_split_a_restore a_full_table_is_replaced a_full_disk_costs_neither_file \
	"devices_are_found rxe RoCE 1048576" "devices_are_found siw iWARP 32768"
