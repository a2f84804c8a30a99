# SPDX-License-Identifier: GPL-2.0
"""Tries srpt_rs and the CM's settings between two real hosts."""
