// SPDX-License-Identifier: GPL-2.0
/* Exports the shared crates of rdma_cmx.ko to the other Rust modules. */

#include <linux/export.h>

/* The linker needs only the names, so every symbol is declared alike. */
#define CMX_EXPORT(sym) extern int sym; EXPORT_SYMBOL_GPL(sym)

#include "exports_generated.h"

/* The second level lets CMX_BUILD expand before it is quoted. */
#define CMX_EXPORT_BUILD(sym) CMX_EXPORT(sym)
CMX_EXPORT_BUILD(CMX_BUILD);
int CMX_BUILD;
