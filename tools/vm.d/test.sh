# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs cargo's tests and the selftests, and adds up their results. Each run
# leaves NAME.log in $RESULTS, and NAME.failed if the file as a whole failed.

SUBJECTS=(api cm cmxctl load peer srpt)

# The test srpt_io is selftests/srpt/io.sh. Those of no subject lie at the top.
test_file() {
	if [[ -e selftests/$1.sh ]]; then echo "selftests/$1.sh"; else echo "selftests/${1/_//}.sh"; fi
}

# test_names NAME|FILE|SUBJECT...
test_names() {
	local word

	for word; do
		word=${word#selftests/}
		word=${word%/}
		if [[ " ${SUBJECTS[*]} " == *" $word "* ]]; then
			test_names "selftests/$word"/*.sh
		else
			word=${word%.sh}
			echo "${word/\//_}"
		fi
	done
}

# These start first, so that no guest is left alone with one at the end.
LONGEST=(cm_pacing srpt_dead_peer cmxctl_disconnect_storm cm_record bench srpt_channels srpt_stalls
	srpt_dma api_backlog cmxctl_settings srpt_two_hosts cmxctl_boot cm_record_broken cmxctl_reload
	cmxctl_target cmxctl_switch srpt_removal cm_transport srpt_hotplug srpt_targetcli srpt_io hwcheck
	cm_give_up peer_iwarp_adapter peer_bad_input)

# Says what is wrong with a selftest's output, beyond its failed cases.
ktap_defect() {
	awk -v status="$2" '
		/^1\.\.[0-9]+/ { plan = substr($1, 4) + 0 }
		/^(not )?ok / { results++ }
		/^not ok |^ok .*# SKIP/ { failed++ }
		END {
			if (!plan) print "it ran no case"
			else if (results != plan) print results + 0 " results for " plan " cases"
			else if (status && !failed) print "exit status " status
		}' "$1"
}

test_one() {
	local name=$1 log=$RESULTS/$1.log start=$SECONDS status=0 defect cpu

	cpu=$(guest_cpu_seconds)
	if ((JOBS == 1)); then
		echo "# $name"
		guest_exec "$TIMEOUT" "$(test_file "$name")" > >(tee "$log") || status=$?
		wait $!
	else
		guest_exec "$TIMEOUT" "$(test_file "$name")" >"$log" || status=$?
		flock "$RESULTS" cat <(echo "# $name") "$log"
	fi
	guest_save_log
	cpu=$(($(guest_cpu_seconds) - cpu))
	echo "# $name took $((SECONDS - start)) s, and $((cpu > 0 ? cpu : 0)) s of the host's CPUs"
	defect=${GUEST_LOST:-$(ktap_defect "$log" $status)}
	[[ $defect ]] && echo "$defect" >"$RESULTS/$name.failed"
	[[ ! $defect ]] && ((status == 0))
}

# Takes tests until none is left. What a failure leaves behind must not fail the
# next test, so that one gets a new guest.
test_worker() {
	local name up=''

	for name; do
		mkdir "$RESULTS/$name.taken" 2>/dev/null || continue
		[[ $up ]] || guest_start
		up=$name
		test_one "$name" && continue
		guest_stop || true
		echo "# the kernel's log is in $GUEST"
		up=''
	done
	[[ ! $up ]] || guest_stop || echo "kernel fault; see $GUEST" >"$RESULTS/$up.failed"
}

test_cargo() {
	local log=$RESULTS/cargo.out

	echo "# cargo test"
	if ! cargo test --locked --workspace --no-fail-fast >"$log" 2>&1; then
		cat "$log"
		echo "see $log" >"$RESULTS/cargo.failed"
	fi
	sed -nE 's/^test (.*) \.\.\. ok$/ok - \1/p
		s/^test (.*) \.\.\. FAILED$/not ok - \1/p' "$log" >"$RESULTS/cargo.log"
	echo "# cargo test: $(grep -c '^ok' "$RESULTS/cargo.log") passed"
}

# A skip is a failure here: our guests have all that the tests need.
test_summary() {
	awk '
		{ name = FILENAME; gsub(/.*\/|\.[a-z]+$/, "", name) }
		FILENAME ~ /\.failed$/ || /^not ok |^ok .*# SKIP/ {
			print "FAILED " name ": " $0
			failed++
			next
		}
		/^ok / { passed++ }
		END {
			print passed + 0 " passed, " failed + 0 " failed"
			exit failed || !passed
		}' "$RESULTS"/*.log "$RESULTS"/*.failed </dev/null
}

test_main() {
	local names=("$@") name job workers=()

	shopt -s nullglob
	if (($# == 0)); then
		# A test is taken once, however often it is listed.
		names=("${LONGEST[@]}" "${SUBJECTS[@]}" selftests/*.sh)
		# Even two cores take four guests, since tests also sleep. On the debug kernel they sleep less.
		[[ $FLAVOUR != debug ]] || : "${JOBS:=$(($(nproc) > 1 ? 3 : 1))}"
		: "${JOBS:=$(($(nproc) > 1 ? 4 : 1))}"
	fi
	: "${JOBS:=1}"
	mapfile -t names < <(test_names "${names[@]}")
	for name in "${names[@]}"; do
		[[ -x $(test_file "$name") ]] || die "$(test_file "$name") is missing or not executable"
	done

	build
	# Now, since cargo must not replace cmxctl under a guest. test_cargo reports a failure.
	(($#)) || cargo test --locked --workspace --no-run >/dev/null 2>&1 || true
	guest_machine
	mkdir -p build/results
	RESULTS=$(mktemp -d "build/results/$(date +%H%M%S).XXX")
	ln -sfn "${RESULTS##*/}" build/results/latest
	for ((job = 0; job < JOBS; job++)); do
		test_worker "${names[@]}" &
		workers+=($!)
	done
	# shellcheck disable=SC2064 # The workers are known now.
	trap "kill ${workers[*]} 2>/dev/null; exit 130" INT TERM
	(($#)) || test_cargo
	for job in "${workers[@]}"; do
		wait "$job" || echo "a worker ended early" >"$RESULTS/runner.failed"
	done
	rm -rf "$RESULTS"/*.taken
	test_summary
}
