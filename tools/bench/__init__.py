# SPDX-License-Identifier: GPL-2.0
"""Compares two SRP targets in one run. See Documentation/performance.rst."""
