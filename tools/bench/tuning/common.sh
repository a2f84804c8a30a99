# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The experiments are written like selftests, which undo their own set-up. Each
# leaves its JSON under build/tuning/.

. "${BASH_SOURCE[0]%/*}/../../../selftests/lib/core.sh"
. "${BASH_SOURCE[0]%/*}/../../../selftests/lib/net.sh"
. "${BASH_SOURCE[0]%/*}/../../../selftests/lib/load.sh"

# results NAME: makes an empty directory, RESULTS.
results() {
	RESULTS=$SELFTESTS/../build/tuning/$1
	rm -rf "$RESULTS"
	mkdir -p "$RESULTS"
}
