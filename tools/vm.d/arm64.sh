# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Cross-building for arm64 guests, and the root that they boot.

arm64_select() {
	GUEST_ROOT=/kernel/arm64-root
	# shellcheck disable=SC2034 # For kernel.sh and guest.sh.
	KERNEL_IMAGE=arch/arm64/boot/Image
	KERNEL_PACKAGES+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-system-arm mmdebstrap)
	export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- CMX_PATIENCE=${CMX_PATIENCE:-3}
	export SYSROOT=$GUEST_ROOT CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu
	export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=${CROSS_COMPILE}gcc
	export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="--sysroot=$GUEST_ROOT/usr"
}

# What the selftests run, and the libraries to link against.
arm64_packages() {
	sed -n '/^# Guest/,/^# Linters/{ s/#.*//; s/qemu-system-x86//; p }' tools/vm.d/packages
	echo base-files base-passwd bash dash coreutils diffutils findutils grep sed gawk kmod mount
	echo gzip tar hostname libc-bin libc6-dev "libstd-rust-dev=$(dpkg-query -Wf '${Version}' rustc)"
}

# Adds what the packages' scripts would make, and init, which runs before /src is mounted.
arm64_root() {
	arm64_unpack
	install -CD tools/vm.d/init "$GUEST_ROOT/src/tools/vm.d/init"
	grep -q ^_rpc: "$GUEST_ROOT/etc/passwd" || grep ^_rpc: /etc/passwd >>"$GUEST_ROOT/etc/passwd"
	cp -a --update=none /var/lib/nfs "$GUEST_ROOT/var/lib"
}

# The packages are only unpacked, as their scripts could not run on this host.
arm64_unpack() {
	local key name
	key=$(arm64_packages | sha256sum)
	stamped "$GUEST_ROOT" "$key" && return

	rm -rf --one-file-system "$GUEST_ROOT.new"
	step "creating the arm64 guests' root" "$GUEST_ROOT.log" \
		mmdebstrap --mode=chrootless --variant=extract --architectures=arm64 \
		--skip=check/chrootless --include="$(arm64_packages | xargs)" \
		"$SUITE" "$GUEST_ROOT.new" /etc/apt/sources.list
	(
		cd "$GUEST_ROOT.new" || exit
		mkdir -p mnt src proc sys dev run tmp root kernel usr/lib/modules var/lib/nfs
		for name in passwd group; do cp "usr/share/base-passwd/$name.master" "etc/$name"; done
		ln -sf gawk usr/bin/awk
		[[ ! -d $GUEST_ROOT/usr/lib/modules ]] || cp -a "$GUEST_ROOT/usr/lib/modules" usr/lib/
		echo "$key" >.stamp
	)
	rm -rf --one-file-system "$GUEST_ROOT"
	mv "$GUEST_ROOT.new" "$GUEST_ROOT"
}
