# SPDX-License-Identifier: GPL-2.0
"""Turns the results of the tuning experiments into tables and charts."""
