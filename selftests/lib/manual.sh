# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Running the manual's examples as they are written. Source core.sh first.

CHECKOUT=$(realpath "$SELFTESTS/..")

# example PAGE TEXT: prints the first indented block of PAGE that has TEXT.
example() {
	awk -v text="$2" '
		/^ / || !NF { block = block $0 "\n"; next }
		index(block, text) { exit }
		{ block = "" }
		END { if (index(block, text)) printf "%s", block; else exit 1 }
	' "$CHECKOUT/Documentation/$1.rst" || fail "$1.rst has no example with: $2"
}

# follow PAGE TEXT [PROMPT]: runs that block, or its lines that start with PROMPT.
follow() {
	local script

	script=$(example "$1" "$2")
	[[ ! ${3-} ]] || script=$(sed -n "s/^ *$3 //p" <<<"$script")
	[[ $script ]] || fail "no line starts with '$3'"
	bash -ec "sudo() { \"\$@\"; }; $script"
}
