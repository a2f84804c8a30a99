// SPDX-License-Identifier: GPL-2.0

//! Naming the program that owns an id.

use crate::{id::until_nul, symbol};

/// A module that is loaded in another's place gets its own name after this long.
const KEEP_US: u64 = 1_000_000;

/// A process, or a kernel module.
#[derive(Clone, Copy, Default)]
pub(super) struct Program {
    name: [u8; 32],
    /// 0 in the kernel.
    pub(super) pid: i32,
}

impl Program {
    pub(super) fn name(&self) -> &[u8] {
        until_nul(&self.name)
    }

    /// The name and the zeroes after it.
    pub(super) fn padded_name(&self) -> &[u8] {
        &self.name
    }

    pub(super) fn is_named(&self) -> bool {
        self.name[0] != 0
    }

    fn current() -> Self {
        let mut name = [0; 32];
        // SAFETY: The length is that of the buffer.
        let pid = unsafe { sys::current_program(name.as_mut_ptr(), name.len()) };
        Self { name, pid }
    }
}

#[derive(Clone, Copy, Default)]
struct Known {
    handler: usize,
    until_us: u64,
    module: Program,
    serves_user_space: bool,
}

/// The event handlers that were seen lately.
#[derive(Default)]
pub(super) struct Handlers([Known; 8]);

impl Handlers {
    /// The program whose ids have `handler`. A process is known only if it `is_calling` now.
    pub(super) fn program(&mut self, handler: usize, is_calling: bool, now_us: u64) -> Program {
        let oldest = || (0..self.0.len()).min_by_key(|&at| self.0[at].until_us);
        let place = self.0.iter().position(|one| one.handler == handler);
        let Some(known) = place.or_else(oldest).and_then(|at| self.0.get_mut(at)) else {
            return Program::default();
        };
        if known.handler != handler || known.until_us < now_us {
            *known = symbol::look_up(handler, |function, module| {
                let mut name = [0; 32];
                name.iter_mut()
                    .zip(module.unwrap_or(function))
                    .for_each(|(to, from)| *to = *from);
                Known {
                    handler,
                    until_us: now_us + KEEP_US,
                    module: Program { name, pid: 0 },
                    serves_user_space: module == Some(b"rdma_ucm")
                        || function == b"ucma_event_handler",
                }
            });
        }
        match known.serves_user_space && is_calling {
            true => Program::current(),
            false => known.module,
        }
    }
}
