#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For every N, the Nth allocation or verb of our modules fails while they load, are
# configured, or serve a session from its login to its end. Each failure must be a
# clean error that leaks nothing. Not part of `make test`; best on the debug kernel.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

FAIL=/sys/module/fail_nth/parameters
ACTION=/sys/module/ib_cm_initiator/parameters/action
RETRIES=$KNOBS/max_cm_retries
RULE=$RULES/swept

RETURN_NULL=(rust_helper_krealloc_node_align rust_helper_kvrealloc_node_align __kmalloc_noprof
	alloc_pages_exact_noprof alloc_pages_node_noprof alloc_workqueue_noprof)
# Not configfs_register_subsystem: the kernel's own Rust wrapper oopses when that fails.
RETURN_ERROR=(kobject_add sysfs_create_file_ns register_kprobe
	register_module_notifier ib_register_client __ib_alloc_pd __ib_create_cq
	ib_create_qp_kernel ib_create_srq_user ib_modify_qp ib_modify_port rdma_query_gid
	rdma_rw_ctx_init ib_register_mad_agent ib_create_send_mad ib_create_ah_from_wc
	ib_post_send_mad ib_create_cm_id ib_cm_listen ib_cm_init_qp_attr ib_send_cm_rep
	ib_send_cm_dreq __rdma_create_kernel_id rdma_set_afonly rdma_bind_addr rdma_listen
	rdma_create_qp rdma_set_min_rnr_timer rdma_accept rdma_disconnect target_register_template
	core_tpg_register target_setup_session target_init_cmd target_submit_tmr)
# Inline in the kernel, so they exist only while rdma_cmx is loaded.
SHIMS=(rdma_cmx:cmx_shim_ib_post_{send,recv,srq_recv})

# fail_with null|error FUNCTION...
fail_with() {
	local name
	for name in "${@:2}"; do put "$FAIL/$1" "$name" || fail "cannot probe $name"; done
}

setup() {
	need_modules rdma_ucm target_core_mod
	load_module fail_nth
	fail_with null "${RETURN_NULL[@]}"
	fail_with error "${RETURN_ERROR[@]}"
	null_disk blocking 8 irqmode=2 completion_nsec=5000000
	backstore_on fileio blocking
	BLOCKING=$BACKSTORE
	backstore_block disk 8
}

# sweep MINIMUM ATTEMPT UNDO: until ATTEMPT and UNDO together make fewer than N calls.
# ATTEMPT sets WORKED if all went well, which it must when nothing fails.
sweep() {
	local n=0 failed seen=

	resources_mark
	defer put "$FAIL/nth" 0
	while :; do
		put "$FAIL/nth" $((++n))
		WORKED=
		$2
		$3
		read -r failed <"$FAIL/nth"
		[[ $failed ]] || break
		# Nothing stands in for a hook, so its failure must reach the user.
		[[ $failed != register_kprobe || ! $WORKED ]] || fail "a fault in $failed was ignored"
		seen+=$failed$'\n'
	done
	put "$FAIL/nth" 0
	[[ $WORKED ]] || fail "it fails without a fault: ${ANSWER-}"
	log "$((n - 1)) faults: $(printf %s "$seen" | sort | uniq -c | xargs)"
	assert_range $((n - 1)) "$1" 10000 faults
	resources_check
	[[ ! -e /sys/kernel/debug/kmemleak ]] || leak_check
}

# quietly CMD...: sets WORKED if it does. The commands of CMD must be joined by &&.
quietly() { if "$@" 2>/dev/null; then WORKED=yes; fi; }

loading_rdma_cmx() {
	rig_loop rxe
	sweep 5 "quietly insert_module rdma_cmx max_cm_retries=3" "unload_module rdma_cmx"
}

loading_srpt_rs() {
	rig_loop rxe
	load_module rdma_cmx
	sweep 10 "quietly insert_module srpt_rs ib_cm_on_roce=1" "unload_module srpt_rs"
}

add_device() { rdma_add "$RDMA_DEV" rxe "$NETDEV"; }
delete_device() { rdma_del "$RDMA_DEV"; }

hot_plug() {
	rig_loop rxe
	target_load srpt_rs ib_cm_on_roce=1
	delete_device
	sweep 10 "quietly add_device" delete_device
}

add_rule() {
	put "$RETRIES" 3 && mkdir "$RULE" &&
		put "$RULE/max_cm_retries" 2 &&
		put "$RULE/enable" 1
}

remove_rule() {
	remove_dirs "$RULE"
	put "$RETRIES" 15 2>/dev/null || put "$RETRIES" 15
}

knobs_and_rules() {
	load_module rdma_cmx
	sweep 4 "quietly add_rule" remove_rule
}

configure() {
	put "$SRPT/discovery_auth/rdma_cm_port" "$SRP_PORT" && mkdir -p "$TPG" &&
		put "$TPG/attrib/srp_sq_size" 64 && put "$TPG/enable" 1 && mkdir "$TPG/acls/0x12"
}

unconfigure() {
	remove_dirs "$TPG/acls/0x12" "$TPG" "${TPG%/*}"
	put "$SRPT/discovery_auth/rdma_cm_port" 0
}

configuring() {
	rig_loop rxe
	target_load srpt_rs
	TPG=$SRPT/0x$(port_gid "")/tpgt_1
	unconfigure
	sweep 8 "quietly configure" unconfigure
}

# A short queue has few receive buffers, whose allocations are all alike.
serve() {
	target_load srpt_rs srpt_srq_size=4 ib_cm_on_roce=1
	fail_with error "${SHIMS[@]}"
	target_export
	lun_add 1 "$BLOCKING"
	put "$TPG/attrib/srp_sq_size" 8
	peer_identify
}

# After unit attentions of LUN 1, its writes are quiet.
ENDING='*(status=02 sense=6/??/??; )task code=0; closed'

# A command may fail, but a write that succeeded must read back.
converse() {
	local seed=$((RANDOM + 1))

	# siw overlooks a message that arrives while it is still accepting.
	ask "$LOGIN immediate=68" "idle ms=100" "command cdb=00 count=2 quiet=1" \
		"$(write10 0 32) seed=$seed pieces=2 listed=0" "$(read10 0 32) seed=$seed pieces=2" \
		"$(write10 32 1) immediate=$IMMEDIATE" \
		"command cdb=7f00000000000018.000d.0000.0000000000000040.0000000000000000.00000001 out=512" \
		"command cdb=00 lun=1 count=2 quiet=1" \
		"$(write10 0 8) lun=1 count=2 wait=0 quiet=1" "$(write10 8 8) lun=1 quiet=1" \
		"task function=8" "raw bytes=03 length=16" closed disconnect
	[[ $ANSWER != *@(timeout|stray|malformed|overrun|open|"status=00; status=00 data=wrong")* ]] ||
		fail "after a fault in $(<"$FAIL/nth"): $ANSWER"
	# shellcheck disable=SC2053 # It is a pattern.
	[[ $ANSWER != *"status=00; status=00 data=right; status=00; status=00; "$ENDING ]] ||
		WORKED=yes
}

# A write to use_srq also frees the shared queue, so that the next login makes one.
end_session() {
	wait_for 120 channels_are 0
	put "$TPG/attrib/use_srq" 0
	put "$TPG/attrib/use_srq" $((!IMMEDIATE))
}

# session DRIVER USE_SRQ
session() {
	IMMEDIATE=$((!$2))
	rig_loop "$1"
	serve
	peer_start ""
	# srp_peer opens the device at its first login, and keeps it open.
	converse
	end_session
	sweep 40 converse end_session
}

ib_cm_conversation() {
	put "$ACTION" "query 1 11 1" && put "$ACTION" "login $SERVICE_GUID $INITIATOR" &&
		[[ $(<"$ACTION") == accepted* ]] && put "$TPG/enable" 0 && put "$ACTION" closed
}

end_ib_cm_session() {
	put "$TPG/enable" 0
	wait_for 120 channels_are 0
	put "$TPG/enable" 1
}

ib_cm_session() {
	rig_loop rxe
	serve
	load_module ib_cm_initiator "netdev=$NETDEV" "address=$ADDR6" patience_ms=5000
	INITIATOR=${ACL##*/0x}
	sweep 30 "quietly ib_cm_conversation" end_ib_cm_session
}

run_tests loading_rdma_cmx loading_srpt_rs configuring knobs_and_rules "session rxe 0" \
	"session rxe 1" "session siw 0" ib_cm_session hot_plug
