# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The paths are for the tests.
#
# What every selftest stands on. A test file defines one function for each case,
# optionally `setup`, and ends with `run_tests CASE...`.
#
# `setup` and the cases run under `set -e`: any command that fails, fails the
# case. `! cmd` is exempt from that, so write `not cmd`. A case runs in a
# subshell, and what it prints becomes KTAP diagnostics.
#
#   TESTS="a b"   runs only these cases
#   CMX_PATIENCE  multiplies time limits, for slow kernels
#   BUILD_DIR     where the modules were built; without one, modprobe finds them

SELFTESTS=$(realpath "${BASH_SOURCE[0]%/*}/..")
[[ ! -d $SELFTESTS/build ]] || : "${BUILD_DIR:=$SELFTESTS/build}" # In a kernel tree.
: "${BUILD_DIR:=$SELFTESTS/../build/modules}"
PATH=$BUILD_DIR/selftests/progs:$PATH
KSFT_SKIP=4
PATIENCE=${CMX_PATIENCE:-1}

KNOBS=/sys/kernel/config/rdma_cmx
RULES=/sys/kernel/config/rdma_cmx_rules
PARAMETERS=/sys/module/rdma_cmx/parameters
STATISTICS=/sys/module/rdma_cmx/statistics

DEFERRED=()

# Messages are matched as they are written, and programs start faster without a locale.
export LC_ALL=C

# Under emulation a fork is slow, so what tests call by the hundred avoids one.
for name in dirname mkdir mkfifo rmdir ln unlink sleep; do
	[[ ! -e /usr/lib/bash/$name ]] || enable -f "/usr/lib/bash/$name" "$name"
done

log() { echo "$*" >&2; }
fail() { log "$*"; exit 1; }
skip() { echo "$*" >"$TMP/.skip"; exit $KSFT_SKIP; }

# not CMD...: CMD must fail.
not() {
	"$@" || return 0
	log "succeeded, but should not have: $*"
	return 1
}

# assert_eq GOT WANTED [WHAT]
assert_eq() { [[ $1 == "$2" ]] || fail "${3:-value}: got '$1', wanted '$2'"; }

# assert_match GOT REGEX [WHAT]
assert_match() { [[ $1 =~ $2 ]] || fail "${3:-value}: '$1' does not match '$2'"; }

# assert_range GOT MIN MAX [WHAT]
assert_range() {
	if [[ ! $1 =~ ^-?[0-9]+$ ]] || (($1 < $2 || $1 > $3)); then
		fail "${4:-value}: got '$1', wanted $2..$3"
	fi
}

need_command() {
	local name
	for name; do type -P "$name" >/dev/null || skip "$name is not installed"; done
}

# wait_for SECONDS CMD...: polls until CMD succeeds, ever less often, since a look
# takes CPU time from what it waits for. With NO_BACKOFF set, the pauses stay short.
wait_for() {
	local limit=$(($1 * PATIENCE)) pause_ms=100
	local deadline=$((SECONDS + limit))
	shift

	until "$@"; do
		if ((SECONDS > deadline)); then
			log "still not true after $limit s: $*"
			return 1
		fi
		sleep "0.$pause_ms"
		[[ ${NO_BACKOFF-} ]] || pause_ms=$((pause_ms < 600 ? pause_ms * 5 / 4 : pause_ms))
	done
}

# file_is FILE TEXT: a condition for wait_for.
file_is() { [[ -r $1 && $(<"$1") == "$2" ]]; }

# defer CMD...: runs CMD when the case ends or, from `setup`, when the file does.
# The last one deferred runs first. If one fails, so does the case.
defer() { printf -v "DEFERRED[${#DEFERRED[@]}]" '%q ' "$@"; }

run_deferred() {
	local undo status=0

	while ((${#DEFERRED[@]})); do
		undo=${DEFERRED[-1]}
		unset 'DEFERRED[-1]'
		eval "$undo" || { log "could not undo: $undo"; status=1; }
	done
	return $status
}

# spawn CMD...: starts CMD in the background, as $!, and ends it with the case.
spawn() {
	"$@" &
	defer stop $!
}

# stop PID [SIGNAL]
stop() {
	kill "-${2:-TERM}" "$1" 2>/dev/null || true
	wait "$1" 2>/dev/null || true
}

# Our guests run no udev unless a test asks for it.
need_udev() {
	[[ -S /run/udev/control ]] && udevadm control --ping 2>/dev/null && return 0
	/usr/lib/systemd/systemd-udevd --daemon --resolve-names=never >/dev/null 2>&1
	defer udevadm control --exit
}

# kernel_before X.Y
kernel_before() {
	local major minor
	IFS=.- read -r major minor _ </proc/sys/kernel/osrelease
	((major * 100 + minor < ${1%.*} * 100 + ${1#*.}))
}

# Modules

module_loaded() { [[ -e /sys/module/$1/initstate ]]; }

# need_modules NAME...: the kernel's own. They stay loaded.
need_modules() {
	local name
	for name; do module_loaded "$name" || modprobe "$name" || return 1; done
}

# find_module NAME: sets MODULE_FILE, if the build directory has the module.
find_module() {
	for MODULE_FILE in "$BUILD_DIR"/{,selftests/modules/}"$1.ko"; do
		[[ ! -e $MODULE_FILE ]] || return 0
	done
	return 1
}

# insert_module NAME [PARAMETER...]: loads a module and what it depends on,
# preferring the build directory. The caller unloads it.
insert_module() { module_insert insert_module "$@"; }

# module_insert LOADER NAME [PARAMETER...]: LOADER takes each dependency that is ours.
module_insert() {
	local MODULE_FILE file='' needed dependency

	! find_module "$2" || file=$MODULE_FILE
	needed=$(modinfo -F depends "${file:-$2}") || return
	for dependency in ${needed//,/ }; do
		# An installed rdma_cmx has no file in the build directory.
		if [[ $dependency == rdma_cmx ]] || find_module "$dependency"; then
			module_loaded "$dependency" || $1 "$dependency" || return
		elif [[ $file ]]; then
			need_modules "$dependency" || return
		fi
	done
	if [[ $file ]]; then insmod "$file" "${@:3}"; else modprobe --ignore-install "${@:2}"; fi
}

# unload_module NAME: waits for its last user to go. It need not be loaded.
unload_module() {
	module_loaded "$1" || return 0
	wait_for 30 file_is "/sys/module/$1/refcnt" 0 && rmmod "$1"
}

# load_module NAME [PARAMETER...]: insert_module, undone when the case ends.
# That includes the modules of ours that it pulls in.
load_module() {
	if module_loaded "$1"; then
		(($# == 1)) || fail "$1 is already loaded, so it cannot take: ${*:2}"
		return 0
	fi
	module_insert load_module "$@" && defer unload_module "$1"
}

# The kernel's log

# Starts a new stretch of the log. Each case begins with one.
klog_mark() {
	KLOG_MARK="selftest ${0##*/} ${CASE-} $EPOCHREALTIME"
	echo "<6>$KLOG_MARK" >/dev/kmsg
}

# Prints the log since the mark, or all of it if the mark has been overwritten.
klog() {
	dmesg | awk -v mark="$KLOG_MARK" '
		index($0, mark) { n = 0; next }
		{ line[n++] = $0 }
		END { for (i = 0; i < n; i++) print line[i] }'
}

klog_count() { klog | grep -cE -- "$1" || true; }
klog_has() { klog | grep -E -- "$1" >/dev/null; }

# klog_tolerate TEXT: from here on, a warning with TEXT in its first line is no fault.
# Only for one that has been shown to happen without our modules.
klog_tolerate() { echo "<6>selftest tolerates: $1" >/dev/kmsg; }

# Fails if the kernel has reported a warning, an oops or a stall since the mark.
klog_clean() {
	local report faults

	# One look nearly always settles it. The log is one string here, so ^ and $ would not work.
	faults=$(<"$SELFTESTS/lib/faults.regex")
	[[ $(dmesg) =~ ${faults//$'\n'/|} ]] || return 0
	report=$(klog | awk -f "$SELFTESTS/lib/tolerate.awk" |
		grep -A 40 -Ef "$SELFTESTS/lib/faults.regex") || return 0
	log "$report"
	return 1
}

# Calls in the kernel

TRACING=/sys/kernel/tracing

append() { echo "$2" >>"$1"; }

# probe_calls FUNCTION: notes each call until the case ends.
probe_calls() {
	append $TRACING/kprobe_events "p:cmx/called $1"
	defer append $TRACING/kprobe_events -:cmx/called
	: >$TRACING/trace
	append $TRACING/events/cmx/called/enable 1
	defer append $TRACING/events/cmx/called/enable 0
}

# probed_calls: a line for each, with its CPU and the trace's flags.
probed_calls() { awk '/ called: / { print $2, $3 }' $TRACING/trace; }

# Leaks

# rdma_resources [DEVICE]: the counts of PDs, CQs, QPs, CM ids, MRs and so on.
rdma_resources() {
	module_loaded ib_core || return 0
	rdma resource show "$@" | cut -d ' ' -f 2-
}

resources_are() { [[ $(rdma_resources) == "$1" ]]; }
resources_mark() { RESOURCES=$(rdma_resources); }

# Fails unless the counts come back to what they were at resources_mark.
resources_check() {
	wait_for "${1:-30}" resources_are "$RESOURCES" && return 0
	log "RDMA resources now: $(rdma_resources)"
	return 1
}

# Running cases

# Turns what a test prints into KTAP diagnostics, so that it cannot pass for a
# result. Results take the same pipe, which keeps the two in order.
RESULT_MARK='<<ktap>>'
to_ktap() {
	exec sed -u -e "/${RESULT_MARK}end/Q" -e "s/.*$RESULT_MARK//; t" -e 's/^/# /'
}

errexit() {
	set -eE
	trap 'log "${BASH_SOURCE[0]##*/}:$LINENO: status $? from: $BASH_COMMAND"' ERR
}

# report STATUS NAME
report() {
	((++NUMBER))
	if (($1 == 0)); then
		echo "${RESULT_MARK}ok $NUMBER $2"
		((++PASSED))
	elif (($1 == KSFT_SKIP)) && [[ -e $TMP/.skip ]]; then
		echo "${RESULT_MARK}ok $NUMBER $2 # SKIP $(<"$TMP/.skip")"
	else
		echo "${RESULT_MARK}not ok $NUMBER $2"
		((++FAILED))
	fi
}

begin() {
	CASE=$1
	klog_mark
}

run_case() {
	local status

	begin "$1"
	[[ ! -e $TMP/.skip ]] || unlink "$TMP/.skip"
	(
		DEFERRED=()
		trap 'status=$?; set +e; trap - ERR; run_deferred || status=1; exit $status' EXIT
		errexit
		# shellcheck disable=SC2086 # A case may carry arguments.
		$1
	)
	status=$?
	if ! klog_clean; then
		status=1
	elif ((status != 0 && status != KSFT_SKIP)); then
		klog | tail -n 20
	fi
	report $status "$1"
}

# The last result of every file: `setup` is undone and nothing is left behind.
finish() {
	local status=$? name

	set +e
	trap - ERR EXIT
	if [[ $CASE == setup ]]; then
		klog | tail -n 20
		for name in "${CASES[@]}"; do
			report $((status ? status : 1)) "$name"
		done
	fi
	begin teardown
	status=0
	run_deferred || status=1
	RESOURCES=$RESOURCES_AT_START resources_check || status=1
	klog_clean || status=1
	report $status teardown
	rm -rf --one-file-system "$TMP"
	echo "${RESULT_MARK}end"
	wait "$KTAP_FILTER"
	((FAILED == 0)) || exit 1
	((PASSED > 1)) || exit $KSFT_SKIP
	exit 0
}

# run_tests CASE...: a case is a function's name, or "function argument...".
run_tests() {
	local name

	set +eu
	CASES=()
	for name; do
		[[ $TESTS != "$name" ]] || { CASES=("$name"); break; }
		[[ ! $TESTS || " $TESTS " == *" ${name%% *} "* ]] && CASES+=("$name")
	done
	((${#CASES[@]})) || fail "TESTS names none of: $*"
	echo "KTAP version 1"
	if ((EUID != 0)); then
		echo "1..0 # SKIP needs root"
		exit $KSFT_SKIP
	fi
	echo "1..$((${#CASES[@]} + 1))"

	exec > >(to_ktap) 2>&1
	KTAP_FILTER=$!
	NUMBER=0 PASSED=0 FAILED=0 TMP=$(mktemp -d) RESOURCES_AT_START=$(rdma_resources)
	trap finish EXIT
	trap 'exit 1' INT TERM
	begin setup
	if declare -F setup >/dev/null; then
		errexit
		setup
		klog_clean
		set +e
		trap - ERR
	fi
	for name in "${CASES[@]}"; do
		run_case "$name"
	done
	exit
}
