# SPDX-License-Identifier: GPL-2.0
#
# The code is written for the newest kernel, and all that differs on older ones is
# in this directory. Distributions backport, so the build tests for each feature.
#
# If probe.rs finds anything missing, our crates import compat_kernel and
# compat_pin_init in place of the kernel's own. Those hold only constants and
# inline functions, so nothing links them.

cmx-compat := kernel pin_init
cmx-compat-objects := $(cmx-compat:%=$(cmx-obj)/rust/compat/compat_%.o) \
	$(cmx-obj)/rust/compat/externs.flags
cmx-compat-flags := @$(cmx-obj)/rust/compat/externs.flags

# $(call cmx-unless,WORD,HEADER,FLAGS): FLAGS, unless the kernel's HEADER has WORD.
cmx-unless = $(if $(shell grep -sw $(1) $(srctree)/include/$(2)),,$(3))
cmx-compat-cflags := \
	$(call cmx-unless,direct_compl_supp,target/target_core_fabric.h,-DCMX_LACKS_DIRECT_COMPL) \
	$(call cmx-unless,rdma_restrict_node_type,rdma/rdma_cm.h,-DCMX_LACKS_RESTRICT_NODE_TYPE) \
	$(call cmx-unless,unregister_fprobe_async,linux/fprobe.h,-DCMX_LACKS_FPROBE_SYNC) \
	$(call cmx-unless,kzalloc_obj,linux/slab.h,-include $(cmx-src)/rust/compat/slab.h)
# No installed header has this one, and a first build in the tree has no Module.symvers.
cmx-compat-cflags += $(if $(shell grep -slw rdma_restrack_begin_del $(objtree)/Module.symvers \
	$(srctree)/drivers/infiniband/core/restrack.h),,-DCMX_LACKS_RESTRACK_BEGIN_DEL)
# No header shows this fix, and a kernel that has backported it loses only a little speed.
cmx-compat-cflags += $(if $(filter 6.% 7.0 7.1 7.2,$(VERSION).$(PATCHLEVEL)), \
	-DCMX_LACKS_DELAYED_CMD_LOCK_IRQ)
ccflags-y += $(cmx-compat-cflags)

ifeq ($(cmx-obj),$(obj))
cmx-features := $(shell sed -n 's/.*cfg(probe = "\(.*\)").*/\1/p' $(cmx-src)/rust/compat/probe.rs)
cmx-probe = $(rust_common_cmd) --cap-lints=allow --emit=metadata=$(dot-target).rmeta $<

# The first run tries no feature, so that a broken toolchain shows its own error.
quiet_cmd_cmx_probe = PROBE   $@
      cmd_cmx_probe = mkdir -p $(dir $@); $(cmx-probe); \
	for feature in $(cmx-features); do \
		$(cmx-probe) --cfg="probe=\"$$feature\"" 2>/dev/null || \
		echo "--cfg=lacks=\"$$feature\""; \
	done > $@; rm -f $(depfile) $(dot-target).rmeta

$(obj)/rust/compat/lacks.flags: $(src)/rust/compat/probe.rs $(objtree)/rust/libkernel.rmeta FORCE
	$(call if_changed,cmx_probe)

quiet_cmd_cmx_externs = GEN     $@
      cmd_cmx_externs = for crate in $(cmx-compat); do \
		[ ! -s $< ] || echo "--extern=$$crate=$(abspath $(obj))/rust/libcompat_$$crate.rmeta"; \
	done > $@

$(obj)/rust/compat/externs.flags: $(obj)/rust/compat/lacks.flags FORCE
	$(call if_changed,cmx_externs)

$(foreach crate,$(cmx-compat),$(eval RUSTFLAGS_rust/compat/compat_$(crate).o := \
	@$(obj)/rust/compat/lacks.flags --emit=metadata=$(obj)/rust/libcompat_$(crate).rmeta))
$(cmx-compat:%=$(obj)/rust/compat/compat_%.o): $(obj)/rust/compat/lacks.flags

always-m += $(cmx-compat:%=rust/compat/compat_%.o)
targets += rust/compat/lacks.flags rust/compat/externs.flags
clean-files += $(cmx-compat:%=rust/libcompat_%.rmeta)
endif
