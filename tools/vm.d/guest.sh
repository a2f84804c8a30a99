# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# One QEMU guest, without a network. Its init (./init) takes a script a line on
# a virtio port and answers with the output and the exit status.

END_MARK='<<vm-status>>'

# /dev/kvm can exist and still not run our kernel, so try it: with no root file
# system, a kernel that works panics within a second or two.
kvm_works() {
	[[ -w /dev/kvm ]] || return
	local verdict=$KDIR/.kvm key output
	key=$(uname -rv)

	if [[ ! -e $verdict || $(<"$verdict") != *" $key" ]]; then
		output=$(timeout -s KILL 10 qemu-system-x86_64 -accel kvm -cpu host -smp 2 -m 512M \
			-nodefaults -display none -no-reboot -serial stdio \
			-kernel "$KDIR/arch/x86/boot/bzImage" -append 'console=ttyS0 panic=-1' \
			</dev/null 2>&1) || true
		if [[ $output == *'Unable to mount root'* ]]; then
			echo "yes $key"
		else
			echo "no $key"
		fi >"$verdict"
	fi
	[[ $(<"$verdict") == yes* ]]
}

guest_machine() {
	# QEMU's default CPU has no carry-less multiply, which rxe's checksums need.
	local cpu=Westmere accel=${CMX_ACCEL-}

	MACHINE=(qemu-system-x86_64) CONSOLE=ttyS0
	if [[ $FLAVOUR == arm64 ]]; then
		MACHINE=(qemu-system-aarch64 -machine virt) CONSOLE=ttyAMA0 cpu=cortex-a72 accel=tcg
	fi
	if [[ $ICOUNT ]]; then
		MACHINE+=(-accel tcg -cpu "$cpu" -smp 1 -icount 'shift=0,sleep=off')
	elif [[ $accel == kvm ]] || { [[ ! $accel ]] && kvm_works; }; then
		MACHINE+=(-accel kvm -cpu host -smp "$CPUS")
	else
		# Emulated CPUs that wait for a host core spin on each other, so they share a thread.
		local threads=multi
		(($(nproc) >= 2 * CPUS)) || threads=single
		MACHINE+=(-accel "tcg,thread=${CMX_THREADS:-$threads}" -cpu "$cpu" -smp "$CPUS")
	fi
}

guest_start() {
	local name share=security_model=none,multidevs=remap cmdline=(
		loglevel=5 log_buf_len=8M printk.devkmsg=on
		oops=panic panic=-1 panic_console_replay
		# A busy host must not look like a stuck guest or a broken timer.
		watchdog_thresh=30 rcupdate.rcu_cpu_stall_timeout=60 no_timer_check tsc=reliable
		# Programs start a tenth faster under emulation.
		norandmaps
		root=root rootfstype=9p ro 'rootflags=trans=virtio,cache=loose,msize=512000'
		# Only the disk and the strict adapter do DMA. arm64 would shrink the default of 32768.
		'swiotlb=32640,force' swiotlb=track_hiwater init=/src/tools/vm.d/init
	)

	guest_machine
	mkdir -p build/guests
	GUEST=$(mktemp -d "build/guests/$(date +%H%M%S).XXX")
	GUEST_LOST=''
	mkfifo "$GUEST/keys"
	exec {GUEST_KEYS}<>"$GUEST/keys"
	for name in LANG PYTHONDONTWRITEBYTECODE KDIR BUILD_DIR CARGO_BUILD_TARGET TESTS "${!CMX_@}"; do
		[[ -v $name ]] && printf 'export %s=%q\n' "$name" "${!name}"
	done >"$GUEST/environment"

	# shellcheck disable=SC2153 # kernel_select sets the root.
	coproc QEMU {
		exec setpriv --pdeathsig KILL "${MACHINE[@]}" -m "$MEMORY" \
			-nodefaults -display none -nic none -no-reboot \
			-kernel "$KDIR/$KERNEL_IMAGE" \
			-append "console=$CONSOLE ${cmdline[*]} GUEST=$GUEST" \
			-blockdev null-co,node-name=disk,size=1073741824,read-zeroes=on \
			-device virtio-blk-pci,drive=disk,iommu_platform=on,disable-legacy=on \
			-virtfs "local,path=$GUEST_ROOT,mount_tag=root,readonly=on,$share" \
			-virtfs "local,path=/src,mount_tag=src,$share" \
			-chardev "file,id=log,path=$GUEST/console.log,input-path=$GUEST/keys" \
			-serial chardev:log -chardev stdio,id=io,signal=off \
			-device virtio-serial-pci -device virtserialport,chardev=io,nr=1 \
			2>"$GUEST/qemu.log"
	}
	# shellcheck disable=SC2153 # Set by coproc.
	GUEST_PID=$QEMU_PID
	exec {GUEST_OUT}<&"${QEMU[0]}" {GUEST_IN}>&"${QEMU[1]}"
}

# What QEMU has used so far, or 0 once it has gone.
guest_cpu_seconds() {
	awk -v hz="$(getconf CLK_TCK)" '{ print int(($14 + $15) / hz) }' "/proc/$GUEST_PID/stat" \
		2>/dev/null || echo 0
}

# guest_exec SECONDS SCRIPT: prints the script's output and returns its status.
guest_exec() {
	local deadline=$((SECONDS + $1)) line=''

	(printf '%q\n' "$2" >&"$GUEST_IN") || true
	while ((SECONDS < deadline)) &&
		IFS= read -r -t $((deadline - SECONDS + 1)) -u "$GUEST_OUT" line; do
		if [[ $line == *"$END_MARK "* ]]; then
			[[ $line == "$END_MARK "* ]] || printf '%s\n' "${line%"$END_MARK "*}"
			return "${line##* }"
		fi
		printf '%s\n' "$line"
		line=''
	done
	[[ $line ]] && printf '%s\n' "$line"
	if ((SECONDS < deadline)); then
		GUEST_LOST="the guest died"
		return 125
	fi
	GUEST_LOST="no end after $1 s"
	# SysRq: log everything, replay the log, then show busy CPUs and blocked tasks.
	echo 9Rlw >&"$GUEST_KEYS"
	sleep 8
	return 124
}

# Moves the kernel's log to dmesg.log on the host, where it outlives a guest that dies later.
# Every case reads the log, so it must stay short.
guest_save_log() {
	[[ $GUEST_LOST ]] || guest_exec 120 "dmesg --read-clear >>$GUEST/dmesg.log; sync -f /src" || true
}

# Ends the guest. Fails if it was lost or its kernel reported a fault.
guest_stop() {
	# kmemleak reports a block that it has found unreferenced and unchanged twice.
	[[ $GUEST_LOST || $FLAVOUR != debug ]] || guest_exec 900 'cd /sys/kernel/debug
		sleep 5; for _ in 1 2 3; do echo scan >kmemleak; done; head -n 200 kmemleak' >&2 || true
	guest_save_log
	kill -KILL "$GUEST_PID" 2>/dev/null || true
	wait "$GUEST_PID" 2>/dev/null || true
	exec {GUEST_IN}>&- {GUEST_OUT}<&- {GUEST_KEYS}>&-
	rm -f "$GUEST/keys" "$GUEST/environment"

	[[ ! $GUEST_LOST ]] || cat "$GUEST/qemu.log" >&2
	# The console also has what was logged between a reading of the log and its clearing.
	touch "$GUEST/dmesg.log"
	if grep -m 1 -B 5 -A 50 -Ef selftests/lib/faults.regex \
		<(awk -f selftests/lib/tolerate.awk "$GUEST"/{dmesg,console}.log) >&2; then
		say "the kernel reported a fault; see the logs in $GUEST"
		return 1
	elif [[ $GUEST_LOST ]]; then
		tail -n 100 "$GUEST/console.log" >&2
		say "$GUEST_LOST; see $GUEST/console.log"
		return 1
	fi
}
