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
    unsafe { sys::sprint_symbol_no_offset(buffer.as_mut_ptr(), address) };
    // The text is `name [module]`. The compiler may have added a suffix to the name, after a dot.
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    let name = text.split(|byte| b". ".contains(byte)).next();
    let module = text.split(|byte| b"[]".contains(byte)).nth(1);
    visit(name.unwrap_or_default(), module)
}

/// A static function of `ib_cm` or `rdma_cm`. This module holds both, so it never moves.
pub(crate) struct Function {
    name: &'static [u8],
    address: Atomic<usize>,
}

impl Function {
    pub(crate) const fn new(name: &'static [u8]) -> Self {
        let address = Atomic::new(0);
        Self { name, address }
    }

    /// Whether it is the function at `address`.
    pub(crate) fn is_at(&self, address: usize) -> bool {
        let known = self.address.load(Relaxed);
        if known != 0 {
            return known == address;
        }
        let found = look_up(address, |name, module| {
            name == self.name && matches!(module, None | Some(b"ib_cm" | b"rdma_cm"))
        });
        if found {
            self.address.store(address, Relaxed);
        }
        found
    }
}
