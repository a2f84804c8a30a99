#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# libiscsi's SCSI suite passes everything on srpt_rs that it passes on ib_srpt.
#
# All of it runs on srpt_rs. What fails, crashes or skips a part there then runs
# on ib_srpt, where it must do no better.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

declare -A RANK=([crashed]=0 [failed]=0 [skipped]=1 [passed]=2)

setup() {
	local level

	need_command iscsi-test-cu
	# LIO logs some 20000 errors, which would take long on a serial console.
	read -r level _ </proc/sys/kernel/printk
	defer put /proc/sys/kernel/printk "$level"
	put /proc/sys/kernel/printk 3
	rig_loop rxe
}

# Turns CUnit's report into lines of "TEST VERDICT". CUnit calls a skip a pass.
verdicts() {
	awk '
		/^Suite: / { suite = $2 }
		/^  Test: / { test = "SCSI." suite "." $2; skipped = 0 }
		!test { next }
		/\[SKIPPED\]/ { skipped = 1 }
		/(^|\.\.\.)passed/ { print test, skipped ? "skipped" : "passed"; test = "" }
		/(^|\.\.\.)FAILED/ { print test, "failed"; test = "" }
		END { if (test) print test, "crashed" }'
}

# run_suite MODULE TEST...: leaves the verdicts in $TMP/MODULE, sorted.
run_suite() {
	local module=$1 results=$TMP/$1 left=("${@:2}") count list

	target_load "$module"
	backstore_block "$module" 16
	reservations_directory
	target_export
	srp_login
	scsi_ready

	# Some tests take every device for an iSCSI one and crash; go on after them.
	while ((count = ${#left[@]})); do
		# It runs a list backwards.
		list=$(printf '%s\n' "${left[@]}" | tac | paste -sd ,)
		stdbuf -oL iscsi-test-cu --dataloss "--test=$list" "$SG" 2>&1 | verdicts >>"$results"
		mapfile -t left < <(printf '%s\n' "${left[@]}" |
			grep -vxFf <(cut -d ' ' -f 1 "$results") || true)
		((${#left[@]} < count)) || fail "iscsi-test-cu does not run: ${left[*]}"
	done
	sort -o "$results" "$results"
	assert_eq "$(wc -l <"$results")" $(($# - 1)) "verdicts on $module"
	srp_undisturbed
	srp_logout
	target_unload
}

no_worse_than_ib_srpt() {
	local tests test ours theirs worse=0

	mapfile -t tests < <(iscsi-test-cu --list | grep -E '^SCSI\.[^.]+\.')
	run_suite srpt_rs "${tests[@]}"
	log "srpt_rs: $(cut -d ' ' -f 2 "$TMP/srpt_rs" | sort | uniq -c | xargs)"
	assert_range "$(grep -c ' passed$' "$TMP/srpt_rs")" 50 ${#tests[@]} "tests passed in full"

	mapfile -t tests < <(awk '$2 != "passed" { print $1 }' "$TMP/srpt_rs")
	run_suite ib_srpt "${tests[@]}"
	while read -r test ours _ theirs; do
		[[ $ours != "$theirs" ]] || continue
		log "$test: $ours on srpt_rs, $theirs on ib_srpt"
		((RANK[$ours] >= RANK[$theirs])) || worse=$((worse + 1))
	done < <(grep -v ' passed$' "$TMP/srpt_rs" | paste - "$TMP/ib_srpt")
	assert_eq "$worse" 0 "tests that do worse on srpt_rs"
}

run_tests no_worse_than_ib_srpt
