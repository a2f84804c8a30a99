# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Facts about the kernel in $KDIR.

# config NAME: the value of CONFIG_NAME, without quotes.
config() { sed -n "/^CONFIG_$1=/ { s///; s/\"//g; p; q }" "$KDIR/include/config/auto.conf"; }

# As uname -r would print it.
kernel_release() { cut -d '"' -f 2 "$KDIR/include/generated/utsrelease.h"; }

kernel_series() { [[ $(kernel_release) =~ ^[0-9]+\.[0-9]+ ]] && echo "${BASH_REMATCH[0]}"; }

has_rust_metadata() { [[ -e $KDIR/rust/libkernel.rmeta ]]; }

package_version() {
	dpkg-query -Wf '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null |
		sed -nE 's/^(installed|unpacked|half-configured|triggers-[a-z]+) //p'
}

# The version of the Debian package that $KDIR came from, if any.
headers_version() { package_version "linux-headers-$(kernel_release)"; }

# The tree or archive that this kernel was built from: $KSRC, or Debian's.
kernel_source() {
	local package
	package=linux-source-$(kernel_series)

	if [[ ${KSRC-} ]]; then
		[[ -e $KSRC ]] && realpath "$KSRC"
	else
		[[ $(headers_version) && $(package_version "$package") == "$(headers_version)" ]] &&
			ls "/usr/src/$package.tar.xz"
	fi
}
