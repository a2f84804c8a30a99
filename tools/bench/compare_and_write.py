# SPDX-License-Identifier: GPL-2.0
"""`compare_and_write.py DISK SECONDS`: rewrites a block of zeros, and prints how often.

fio has no such command. This runs on the initiator, so it imports nothing of ours.
"""

import ctypes
import fcntl
import os
import struct
import sys
import time

SG_IO, SG_DXFER_TO_DEV = 0x2285, -2
# `struct sg_io_hdr`, and where its `info` is, whose lowest bit means a failure.
HEADER, INFO = "iiBBHIPPPIIiPBBBBHHiII0P", "iiBBHIPPPIIiPBBBBHHiI"


def main(path: str, seconds: float) -> None:
    cdb = ctypes.create_string_buffer(b"\x89" + bytes(12) + b"\x01", 16)
    data = ctypes.create_string_buffer(1024)
    addresses = ctypes.addressof(data), ctypes.addressof(cdb), 0
    start = (ord("S"), SG_DXFER_TO_DEV, len(cdb), 0, 0, len(data), *addresses, 30000)
    header = bytearray(struct.pack(HEADER, *start, *[0] * 12))
    disk, info, count = os.open(path, os.O_RDWR), struct.calcsize(INFO), 0
    began = time.monotonic()
    while time.monotonic() < began + seconds:
        fcntl.ioctl(disk, SG_IO, header)
        if struct.unpack_from("I", header, info)[0] & 1:
            sys.exit("COMPARE AND WRITE has failed")
        count += 1
    print(count / (time.monotonic() - began))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
