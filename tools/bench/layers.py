# SPDX-License-Identifier: GPL-2.0
"""Decides whose cost a call stack is.

The innermost frame that names a layer takes the sample, so the allocator, locks,
wake-ups, rdma_rw and the rest of ib_core count for the layer that called them.
"""

from collections.abc import Iterator

from .perf import Frame, Stack

LAYERS = ("target", "lio", "backstore", "driver", "initiator", "scheduler", "other")

MODULES = {
    "ib_srpt": "target",
    "srpt_rs": "target",
    "rdma_cmx": "target",
    "target_core_mod": "lio",
    "target_core_iblock": "backstore",
    "null_blk": "backstore",
    "ib_srp": "initiator",
    "scsi_transport_srp": "initiator",
    "sd_mod": "initiator",
}

# Built-in code that a layer enters with no frame of its own on the stack.
FUNCTIONS = {
    "do_syscall_64": "initiator",
    "entry_SYSCALL_64": "initiator",
    "entry_SYSCALL_64_after_hwframe": "initiator",
    "irq_poll_softirq": "initiator",
    "scsi_complete": "initiator",
    "scsi_queue_rq": "initiator",
    "blk_mq_run_work_fn": "initiator",
    "net_rx_action": "driver",
    "__schedule": "scheduler",
    "schedule": "scheduler",
    "worker_thread": "scheduler",
    "smpboot_thread_fn": "scheduler",
}

# ib_srpt has ib_core poll its queues, whereas srpt_rs polls its own. Under I/O nobody
# else uses these two, since ib_srp polls from a soft interrupt.
POLLING = {"ib_cq_poll_work", "ib_cq_completion_workqueue"}

# What lies beyond these was interrupted, and did not ask for the work.
INTERRUPTS = ("asm_sysvec_", "asm_common_interrupt", "handle_softirqs")


def own_frames(stack: Stack) -> Iterator[Frame]:
    for frame in stack:
        if frame.function.startswith(INTERRUPTS):
            return
        yield frame


def is_idle(stack: Stack) -> bool:
    return any(frame.function == "do_idle" for frame in own_frames(stack))


def is_whole(stack: Stack) -> bool:
    """Whether unwinding got as far as an entry to the kernel."""
    roots = ("ret_from_fork", "entry_SYSCALL", "asm_", "common_startup", "do_idle")
    return not stack or any(frame.function.startswith(roots) for frame in stack)


def charge_io(stack: Stack, driver: str) -> tuple[str, Frame]:
    """The layer that pays for a sample taken under I/O, and the frame that says so."""
    if not stack:
        return "initiator", Frame("user space")
    for frame in own_frames(stack):
        if frame.module == driver:
            return "driver", frame
        if frame.function in POLLING:
            return "target", frame
        if layer := MODULES.get(frame.module) or FUNCTIONS.get(frame.function):
            return layer, frame
    return "other", stack[0]


def charge_login(stack: Stack, driver: str) -> tuple[str, Frame]:
    """The same for a login, where the target also pays for the queues that it asks for."""
    layer, frame = charge_io(stack, driver)
    for caller in own_frames(stack):
        if (owner := MODULES.get(caller.module)) in ("target", "lio"):
            return owner, caller
    # Management datagrams are polled by ib_core too.
    return ("other" if layer == "target" else layer), frame
