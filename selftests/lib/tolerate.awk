# SPDX-License-Identifier: GPL-2.0
#
# Copies a kernel log, without the warnings that a test has announced with klog_tolerate.
sub(/.*selftest tolerates: /, "") { tolerated[$0]; next }
/WARNING: / { for (text in tolerated) if (index($0, text)) next }
{ print }
