# SPDX-License-Identifier: GPL-2.0
#
# The code is written for Linux 7.3, and all that differs on 7.2 is in this
# directory. There, our crates import these two in place of the kernel's own.
# They hold only constants and inline functions, so nothing links them.

ifeq ($(VERSION).$(PATCHLEVEL),7.2)
cmx-compat := kernel pin_init
endif

cmx-compat-objects := $(cmx-compat:%=$(cmx-obj)/rust/compat/compat_%.o)
cmx-compat-flags := $(foreach crate,$(cmx-compat), \
	--extern $(crate)=$(cmx-obj)/rust/libcompat_$(crate).rmeta)

$(foreach crate,$(cmx-compat),$(eval RUSTFLAGS_rust/compat/compat_$(crate).o := \
	--emit=metadata=$(cmx-obj)/rust/libcompat_$(crate).rmeta))

ifeq ($(cmx-obj),$(obj))
always-m += $(cmx-compat:%=rust/compat/compat_%.o)
clean-files += $(cmx-compat:%=rust/libcompat_%.rmeta)
endif
