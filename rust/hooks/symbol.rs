// SPDX-License-Identifier: GPL-2.0

//! Telling whose callback a function is, by its name.

use kernel::sync::atomic::{Atomic, Relaxed};

/// Calls `visit` with the name of the function at `address`, and its module's unless it is built in.
///
/// It searches a symbol table, so keep the answer.
#[inline(never)]
pub(crate) fn look_up<R>(address: usize, visit: impl FnOnce(&[u8], Option<&[u8]>) -> R) -> R {
    let mut buffer = [0; sys::KSYM_SYMBOL_LEN];
    // SAFETY: The buffer has the size that the function expects, and any address will do.
    unsafe { sys::sprint_symbol(buffer.as_mut_ptr(), address) };
    // The text is `name [module]`. The compiler may have added a suffix to the name, after a dot.
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    let name = text.split(|byte| b". ".contains(byte)).next();
    let module = text.split(|byte| b"[]".contains(byte)).nth(1);
    visit(name.unwrap_or_default(), module)
}

/// Up to two places in the code of `ib_cm` or `rdma_cm`. This module holds both, so none moves.
pub(crate) struct Code {
    module: &'static [u8],
    /// The functions, for when that module is built in. A module may be stripped of their names.
    functions: &'static [&'static [u8]],
    found: [Atomic<usize>; 2],
}

impl Code {
    pub(crate) const fn new(module: &'static [u8], functions: &'static [&'static [u8]]) -> Self {
        let found = [Atomic::new(0), Atomic::new(0)];
        Self {
            module,
            functions,
            found,
        }
    }

    /// Whether `address`, which is not 0, is in the module.
    pub(crate) fn has(&self, address: usize) -> bool {
        if self
            .found
            .iter()
            .any(|known| known.load(Relaxed) == address)
        {
            return true;
        }
        let is_inside = look_up(address, |name, module| match module {
            Some(module) => module == self.module,
            None => self.functions.contains(&name),
        });
        if is_inside {
            let _ = (self.found.iter()).find(|free| free.cmpxchg(0, address, Relaxed).is_ok());
        }
        is_inside
    }
}
