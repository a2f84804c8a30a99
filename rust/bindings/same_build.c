// SPDX-License-Identifier: GPL-2.0
/* Makes a module load only beside an rdma_cmx.ko built from the same sources. */

#include <linux/compiler.h>

#define CMX_REQUIRE(sym) extern int sym; static int *const cmx_build __used = &(sym)

CMX_REQUIRE(CMX_BUILD);
