# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian root that holds the toolchain and the kernels and that guests boot.
# Any number of checkouts may use it at once.

SUITE=trixie
CACHE=${CMX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rdma-cmx}
ROOT=$CACHE/root
# An ordinary user is root inside a user namespace.
USER_NAMESPACE=(--map-root-user --map-auto)

ticker() {
	local start=$SECONDS shown=$SECONDS

	while sleep 1 && kill -0 $$ 2>/dev/null; do
		((SECONDS - shown >= 30)) || continue
		shown=$SECONDS
		say "  $((SECONDS - start)) s: $(tail -n 1 "$1" | cut -c -70)"
	done
}

# step TITLE LOG CMD...: runs a long command into LOG, showing that it is alive.
step() {
	local title=$1 log=$2 status=0
	shift 2

	say "$title"
	ticker "$log" &
	"$@" >"$log" 2>&1 </dev/null || status=$?
	kill $!
	((status)) || return 0
	tail -n 30 "$log" >&2
	[[ $log == /kernel/* ]] && log="root$log in the cache"
	die "$title: failed; the whole log is ${log#/src/}"
}

# locked FILE CMD...: runs CMD while no other checkout does.
locked() {
	local file=$1 lock
	shift

	exec {lock}>"$file"
	flock -n $lock || { say "waiting for another run that holds $file"; flock $lock; }
	"$@"
	# Closing is not enough while a ticker's last sleep still has the file open.
	flock -u $lock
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
	local uris=(apt-get indextargets --format '$(REPO_URI)')

	# Before apt's first update there are no labels, only the configured sources.
	"${uris[@]}" 'Origin: Debian' 'Label: Debian' 2>/dev/null | grep -m 1 '^http' ||
		"${uris[@]}" --no-release-info 2>/dev/null | grep -m 1 '^http.*/debian/$' || true
}

# Installs what this host lacks or, for an ordinary user, says what root must do.
host_check() {
	local missing=() user

	[[ $(uname -m) == x86_64 ]] || die "the runner needs an x86-64 host"
	if [[ ! -e $ROOT/.bootstrapped ]]; then
		type -P mmdebstrap >/dev/null || missing+=(mmdebstrap)
		[[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] ||
			missing+=(debian-archive-keyring)
	fi
	((EUID == 0)) || type -P newuidmap >/dev/null || missing+=(uidmap)
	if ((${#missing[@]})); then
		type -P apt-get >/dev/null || die "first install: ${missing[*]}"
		((EUID == 0)) || die "one step needs root: sudo apt-get install ${missing[*]}"
		step "installing on this host: ${missing[*]}" "$CACHE/host.log" \
			apt_install "${missing[@]}"
	fi
	((EUID == 0)) && return

	user=$(id -un)
	grep -qsE "^($user|$EUID):" /etc/subuid || die "one step needs root:" \
		"sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 $user"
	unshare "${USER_NAMESPACE[@]}" --mount true ||
		die "this host allows $user no user namespace, so run this as root"
}

root_bootstrap() {
	[[ -e $ROOT/.bootstrapped ]] && return
	local mirror=${CMX_MIRROR:-$(host_mirror)}

	[[ $mirror ]] || die "apt uses no Debian mirror here; name one in CMX_MIRROR"
	rm -rf --one-file-system "$ROOT"
	step "creating a Debian $SUITE root in $ROOT" "$CACHE/bootstrap.log" \
		mmdebstrap --mode=unshare --variant=apt --include=ca-certificates \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' "$SUITE" "$ROOT" \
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
	mount --rbind "$TOP" "$ROOT/src"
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
	mkdir -p "$CACHE"
	if [[ ! ${VM_UNSHARED-} ]]; then
		host_check
		((EUID)) || USER_NAMESPACE=()
		VM_UNSHARED=1 exec unshare "${USER_NAMESPACE[@]}" --mount "$@"
	fi
	locked "$CACHE/bootstrap.lock" root_bootstrap
	root_chroot "${@:2}"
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
