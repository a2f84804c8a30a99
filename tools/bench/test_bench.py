# SPDX-License-Identifier: GPL-2.0
"""Checks the benchmark's reasoning: `python3 -m unittest tools.bench.test_bench`."""

import unittest
from collections import Counter

from . import layers
from .analysis import Samples, split
from .perf import Frame, Stack, Symbols
from .shell import BenchError, Shell

WORKER = "process_one_work worker_thread kthread ret_from_fork"


def stack(text: str) -> Stack:
    """From words such as `function@module`, innermost first."""
    return tuple(Frame(*word.split("@")) for word in text.split())


def io(text: str) -> str:
    return layers.charge_io(stack(text), "rdma_rxe")[0]


def login(text: str) -> str:
    return layers.charge_login(stack(text), "rdma_rxe")[0]


class Attribution(unittest.TestCase):
    def test_the_same_work_costs_both_targets_the_same(self) -> None:
        for caller in ("f@ib_srpt", "_RNv1f@srpt_rs", "_RNv1g@rdma_cmx _RNv1f@srpt_rs"):
            for callees, layer in (
                ("", "target"),
                ("kfree", "target"),
                ("try_to_wake_up queue_work_on", "target"),
                ("rdma_rw_ctx_init@ib_core", "target"),
                ("memcpy rxe_post_send@rdma_rxe", "driver"),
                ("alloc_pages target_alloc_sgl@target_core_mod", "lio"),
                (
                    "submit_bio rw@target_core_iblock submit@target_core_mod",
                    "backstore",
                ),
                ("__schedule preempt_schedule", "scheduler"),
            ):
                with self.subTest(caller=caller, callees=callees):
                    self.assertEqual(io(f"{callees} {caller} {WORKER}"), layer)

    def test_polling_is_the_targets_whoever_does_it(self) -> None:
        self.assertEqual(
            io(f"__ib_process_cq@ib_core ib_cq_poll_work@ib_core {WORKER}"), "target"
        )
        self.assertEqual(
            io(f"__ib_process_cq@ib_core _RNv1f@srpt_rs {WORKER}"), "target"
        )
        self.assertEqual(io("__ib_process_cq@ib_core irq_poll_softirq"), "initiator")

    def test_an_interrupted_layer_does_not_pay(self) -> None:
        self.assertEqual(io("rcu_core handle_softirqs f@ib_srpt"), "other")
        self.assertEqual(
            login("tick asm_sysvec_apic_timer_interrupt f@srpt_rs"), "other"
        )
        self.assertFalse(layers.is_idle(stack("f@ib_srp handle_softirqs do_idle")))
        self.assertTrue(layers.is_idle(stack("default_idle do_idle")))

    def test_a_login_includes_the_queues_that_the_target_creates(self) -> None:
        self.assertEqual(login("memset create@rdma_rxe f@ib_srpt"), "target")
        self.assertEqual(login("memset create@rdma_rxe f@ib_srp"), "driver")
        self.assertEqual(
            login(f"ib_mad_recv_done@ib_core ib_cq_poll_work@ib_core {WORKER}"), "other"
        )

    def test_costs_are_for_one_operation(self) -> None:
        stacks = Counter(
            {stack("kfree f@srpt_rs"): 6, stack("g@target_core_mod"): 2, (): 12}
        )
        costs, functions = split(Samples(0, stacks, 4), "read-4k-32", "rdma_rxe", 100)
        self.assertEqual(
            (costs["target_and_lio_ns"], costs["initiator_ns"]), (200, 300)
        )
        self.assertEqual(costs["cut_stacks"], 8)
        self.assertEqual(functions, {"target: f > kfree": 150, "lio: g": 50})

    def test_a_return_address_belongs_to_the_call_before_it(self) -> None:
        symbols = Symbols("10 T a.isra.0\n20 t b\t[srpt_rs]\n28 d data\t[srpt_rs]\n")
        self.assertEqual(
            symbols.stack((0x20, 0x20, 0x29)), stack("b@srpt_rs a b@srpt_rs")
        )

    def test_hidden_addresses_are_refused(self) -> None:
        self.assertRaisesRegex(BenchError, "kptr_restrict", Symbols, "0 T a\n0 T b\n")


class Shells(unittest.TestCase):
    def test_a_command_cannot_eat_the_rest_of_its_script(self) -> None:
        self.assertEqual(Shell(("env",)).run("cat\necho 'a  b'"), "a  b")

    def test_a_failure_says_what_went_wrong(self) -> None:
        with self.assertRaisesRegex(BenchError, "no disk"):
            Shell().run("echo no' 'disk >&2; false; true")


if __name__ == "__main__":
    unittest.main()
