# SPDX-License-Identifier: GPL-2.0
"""The options that name this host's adapter, and another host as the initiator."""

import argparse
import shlex

from .initiator import Initiator
from .link import Link, existing_link
from .shell import Shell


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", required=True, help="this host's RDMA device")
    add("--port", type=count, default=1)
    add("--address", required=True, help="this host's IP address on that port")
    add("--initiator", required=True, metavar="CMD", help="such as 'ssh root@HOST'")
    add("--initiator-device", required=True, metavar="DEVICE")
    add("--initiator-port", type=count, default=1, metavar="PORT")


def link(args: argparse.Namespace) -> Link:
    return existing_link(args.device, args.port, args.address)


def shell(args: argparse.Namespace) -> Shell:
    return Shell(tuple(shlex.split(args.initiator)))


def initiator(args: argparse.Namespace) -> Initiator:
    return Initiator(shell(args), args.initiator_device, args.initiator_port)
