// SPDX-License-Identifier: GPL-2.0

#include <rust/bindings/same_build.c>
