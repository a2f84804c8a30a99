# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian root that holds the toolchain and the kernels and that guests boot.
# Any number of checkouts may use it at once.

SUITE=trixie
CACHE=${CMX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rdma-cmx}
ROOT=$CACHE/root

# step TITLE LOG CMD...: runs a long command into LOG, showing that it is alive.
step() {
	local title=$1 log=$2 start=$SECONDS shown=$SECONDS pid
	shift 2

	say "$title"
	"$@" >"$log" 2>&1 </dev/null &
	pid=$!
	while kill -0 $pid 2>/dev/null; do
		sleep 0.5
		((SECONDS - shown >= 30)) || continue
		shown=$SECONDS
		say "  $((SECONDS - start)) s: $(tail -n 1 "$log" | cut -c -70)"
	done
	wait $pid && return
	tail -n 30 "$log" >&2
	die "$title: failed; the whole log is ${log#/src/}"
}

# locked FILE CMD...: runs CMD while no other checkout does.
locked() {
	local file=$1 lock
	shift

	exec {lock}>"$file"
	flock -n $lock || { say "waiting for another run that holds $file"; flock $lock; }
	"$@"
	exec {lock}>&-
}

missing_packages() {
	comm -23 <(printf '%s\n' "$@" | sort -u) \
		<(dpkg-query -Wf '${db:Status-Status} ${Package}\n' |
			sed -n 's/^installed //p' | sort -u)
}

apt_install() {
	export DEBIAN_FRONTEND=noninteractive
	apt-get update && apt-get install -y --no-install-recommends "$@" && apt-get clean
}

host_mirror() {
	# shellcheck disable=SC2016 # apt expands it.
	apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' 2>/dev/null |
		grep -m 1 '^http' || echo http://deb.debian.org/debian
}

root_bootstrap() {
	[[ -e $ROOT/.bootstrapped ]] && return
	local mirror=${CMX_MIRROR:-$(host_mirror)}

	if ! type -P mmdebstrap >/dev/null ||
		[[ ! -e /usr/share/keyrings/debian-archive-keyring.gpg ]]; then
		step "installing mmdebstrap on this host" "$CACHE/host.log" \
			apt_install mmdebstrap debian-archive-keyring
	fi
	rm -rf --one-file-system "$ROOT"
	step "creating a Debian $SUITE root in $ROOT" "$CACHE/bootstrap.log" \
		mmdebstrap --variant=apt --include=ca-certificates "$SUITE" "$ROOT" \
		"deb $mirror $SUITE main" "deb $mirror $SUITE-backports main"
	touch "$ROOT/.bootstrapped"
}

# Runs in a mount namespace of its own, so the host never sees these mounts.
root_chroot() {
	local name file environment=(
		CMX_IN_ROOT=1 HOME=/root LANG=C.UTF-8 PATH=/usr/local/bin:/usr/sbin:/usr/bin
		CARGO_HOME=/var/cache/cargo CARGO_TARGET_DIR=/src/build/cargo
		PYTHONDONTWRITEBYTECODE=1
	)

	mkdir -p "$ROOT/src" "$ROOT/kernel" "$TOP/build"
	mount --rbind /proc "$ROOT/proc"
	mount --rbind /dev "$ROOT/dev"
	mount --bind "$TOP" "$ROOT/src"
	# Downloads resolve names and trust certificates as the host does.
	for file in /etc/resolv.conf /etc/hosts; do
		[[ -e $file ]] && touch "$ROOT$file" && mount --bind "$file" "$ROOT$file"
	done
	file=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
	if [[ -e $file ]]; then
		touch "$ROOT/etc/ssl/host.crt"
		mount --bind "$file" "$ROOT/etc/ssl/host.crt"
		environment+=({SSL_CERT_FILE,CARGO_HTTP_CAINFO,PIP_CERT}"=/etc/ssl/host.crt")
	fi
	for name in TERM TESTS {http,https,no}_proxy PIP_INDEX_URL "${!CMX_@}"; do
		[[ -v $name ]] && environment+=("$name=${!name}")
	done
	exec env -i "${environment[@]}" "$(PATH=$PATH:/usr/sbin type -P chroot)" "$ROOT" \
		/src/tools/vm "$@"
}

# root_enter SELF ARG...: starts this program again inside the root.
root_enter() {
	[[ ${VM_UNSHARED-} ]] && root_chroot "${@:2}"
	((EUID == 0)) || die "this needs root, to create and enter $ROOT"
	mkdir -p "$CACHE"
	locked "$CACHE/bootstrap.lock" root_bootstrap
	VM_UNSHARED=1 exec unshare --mount "$@"
}

root_install_missing() {
	local missing
	mapfile -t missing < <(missing_packages "$@")
	((${#missing[@]})) || return 0
	step "installing ${#missing[@]} packages in the root" /src/build/apt.log \
		apt_install "${missing[@]}"
}

# root_install PACKAGE...
root_install() {
	[[ $(missing_packages "$@") ]] || return 0
	locked /var/lib/dpkg/vm.lock root_install_missing "$@"
}

root_update() {
	# shellcheck disable=SC2046 # One word for each package.
	root_install $(sed 's/#.*//' tools/vm.d/packages)
}
