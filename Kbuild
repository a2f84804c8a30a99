# SPDX-License-Identifier: GPL-2.0

cmx-src := $(src)
cmx-obj := $(obj)
include $(src)/rust/crates.mk

# The library crates that rdma_cmx.ko carries and exports to the other modules.
cmx-libs := rust/logic/logic.o rust/bindings/sys.o rust/bindings/shims.o \
	    rust/support/support.o rust/rdma/rdma.o

obj-m += rdma_cmx.o
rdma_cmx-y := $(cmx-libs) rust/cmx/cmx.o rust/bindings/exports.o

$(call cmx-crate,rust/logic/logic.o)
$(call cmx-crate,rust/bindings/sys.o)
$(call cmx-crate,rust/support/support.o,sys)
$(call cmx-crate,rust/rdma/rdma.o,logic sys support)
$(call cmx-crate,rust/cmx/cmx.o,logic support rdma)

include $(src)/rust/bindings/bindings.mk

ifdef CMX_RUSTDOC
include $(src)/rust/rustdoc.mk
endif
