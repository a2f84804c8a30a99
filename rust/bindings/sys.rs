// SPDX-License-Identifier: GPL-2.0

//! Raw bindings to the RDMA core, LIO and kprobes, which the kernel's own bindings leave out.
//!
//! Only the abstraction crates use this one.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

include!(env!("CMX_SYS_GENERATED"));
