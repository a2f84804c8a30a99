# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The guests' kernels. Each is built once into /kernel/FLAVOUR, and again only
# when its source, its compiler or its configuration changes.

SERIES=7.3
KSRC=/kernel/src

kernel_select() {
	export KDIR=/kernel/$FLAVOUR BUILD_DIR=/src/build/$FLAVOUR
	CONFIGS=(tools/vm.d/test.config)
	KERNEL_PACKAGES=("linux-source-$SERIES")
	KERNEL_IMAGE=arch/x86/boot/bzImage GUEST_ROOT=/
	[[ $FLAVOUR == test ]] || CONFIGS+=("tools/vm.d/$FLAVOUR.config")
	[[ $FLAVOUR != arm64 ]] || arm64_select
	if [[ $FLAVOUR == debug ]]; then
		KERNEL_PACKAGES+=(clang lld llvm)
		export LLVM=1 CMX_PATIENCE=${CMX_PATIENCE:-10}
	fi
	: "${TIMEOUT:=$((600 * ${CMX_PATIENCE:-1}))}"
}

kernel_options() {
	grep -h '^CONFIG_' "${CONFIGS[@]}" |
		grep -vf <(sed -n 's/^# \(CONFIG_.*\) is not set$/^\1=/p' "${CONFIGS[@]}")
}

source_version() { dpkg-query -Wf '${Version}\n' "linux-source-$SERIES"; }
kernel_key() { { source_version; dpkg-query -W rustc; kernel_options; } | sha256sum; }
stamped() { [[ -e $1/.stamp && $(<"$1/.stamp") == "$2" ]]; }

kernel_unpack() {
	stamped $KSRC "$(source_version)" && return
	rm -rf $KSRC
	mkdir -p $KSRC
	step "unpacking Linux $(source_version)" "$KDIR.log" \
		tar -xf "/usr/src/linux-source-$SERIES.tar.xz" -C $KSRC --strip-components=1 \
		--no-same-owner
	source_version >$KSRC/.stamp
}

kernel_build() {
	stamped "$KDIR" "$(kernel_key)" && return
	local make=(make -C "$KSRC" O="$KDIR") lost

	mkdir -p "$KDIR"
	rm -f "$KDIR/.stamp"
	kernel_options >"$KDIR/wanted.config"
	step "configuring the $FLAVOUR kernel" "$KDIR.log" \
		"${make[@]}" KCONFIG_ALLCONFIG="$KDIR/wanted.config" allnoconfig
	# Kconfig drops an option whose dependencies are unmet without a word.
	lost=$(grep -vxFf "$KDIR/.config" "$KDIR/wanted.config") &&
		die "these options did not survive Kconfig:"$'\n'"$lost"
	step "building the $FLAVOUR kernel, once (10 minutes or more on two cores)" \
		"$KDIR.log" "${make[@]}" -j"${CMX_JOBS:-$(nproc)}" "${KERNEL_IMAGE##*/}" modules
	step "installing its modules in the root" "$KDIR.log" \
		"${make[@]}" INSTALL_MOD_PATH="${GUEST_ROOT%/}" modules_install
	kernel_key >"$KDIR/.stamp"
}

kernel_ensure() {
	root_install "${KERNEL_PACKAGES[@]}"
	[[ $FLAVOUR != arm64 ]] || locked "$GUEST_ROOT.lock" arm64_root
	stamped "$KDIR" "$(kernel_key)" && return
	locked $KSRC.lock kernel_unpack
	locked "$KDIR.lock" kernel_build
}
