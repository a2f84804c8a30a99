#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The compiler refuses each misuse of the safe API in modules/rust/misuse.rs. The
# build has run it, and left its complaints in a file.
. "$(dirname "$0")/../lib/core.sh"

SOURCE=$SELFTESTS/modules/rust/misuse.rs
ERRORS=$BUILD_DIR/selftests/modules/rust/misuse.errors

# Both sides print "LINE CODE" for each error.
exactly_the_misuses_are_refused() {
	local expected

	expected=$(awk '/\/\/ error: / { print NR, $NF }' "$SOURCE")
	assert_match "$expected" E0382 "expected errors"
	assert_eq "$(sed -nE 's/.*misuse\.rs:([0-9]+):[0-9]+: error\[?(E[0-9]+)?.*/\1 \2/p' "$ERRORS" |
		sort -n)" "$expected" "errors in $ERRORS"
}

run_tests exactly_the_misuses_are_refused
