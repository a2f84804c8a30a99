// SPDX-License-Identifier: GPL-2.0

//! What the writable files have in common: how they are declared, and how they refuse a value.

use core::fmt::{self, Display};
use kernel::prelude::*;
use logic::{
    backoff::PacingError,
    parse::{Fault, NumberError},
    rules::{DeviceNameError, ListError, PrefixError},
    timers::TimersError,
    transport::KnobError,
};
use support::text::Escaped;

/// A reason to refuse a text.
pub(crate) trait Refusal: Display {
    /// What the write fails with.
    fn errno(&self) -> Error {
        EINVAL
    }

    /// Logs the reason, since an errno cannot name a range, and returns the errno.
    fn report(&self, file: impl Display, text: &[u8]) -> Error {
        let text = Escaped(text.trim_ascii());
        support::log!(pr_warn, "{file}: refused \"{text}\": {self}");
        self.errno()
    }
}

impl Refusal for NumberError {
    fn errno(&self) -> Error {
        match self.fault {
            Fault::OutOfRange => ERANGE,
            Fault::Empty | Fault::NotANumber => EINVAL,
        }
    }
}

impl Refusal for TimersError {
    fn errno(&self) -> Error {
        match self {
            Self::Timeout(error) | Self::Retries(error) => error.errno(),
            Self::NotAPair => EINVAL,
        }
    }
}

impl Refusal for KnobError {
    fn errno(&self) -> Error {
        self.number.errno()
    }
}

impl<E: Refusal> Refusal for ListError<E> {
    fn errno(&self) -> Error {
        match self {
            Self::Value(error) => error.errno(),
            Self::TooMany => E2BIG,
        }
    }
}

impl Refusal for PacingError {}

impl Refusal for PrefixError {}

impl Refusal for DeviceNameError {}

/// Implements the configfs files of `$data`, each under the id that `configfs_attrs!` gives it.
///
/// `show` returns the one value of the file. A file without `store` is read-only.
macro_rules! files {
    ($data:ty; $($id:literal => { show: $show:expr $(, store: $store:expr)? $(,)? })*) => {$(
        #[::kernel::macros::vtable]
        impl ::kernel::configfs::AttributeOperations<$id> for $data {
            type Data = Self;

            fn show(data: &Self, page: &mut [u8; ::kernel::page::PAGE_SIZE]) -> Result<usize> {
                $crate::files::show(data, page, $show)
            }

            $(fn store(data: &Self, text: &[u8]) -> Result {
                let store: fn(&Self, &[u8]) -> Result = $store;
                store(data, text)
            })?
        }
    )*};
}
pub(crate) use files;

/// Writes one value of `data` and a newline to `page`.
pub(crate) fn show<T, V: Display>(
    data: &T,
    page: &mut [u8],
    value: impl FnOnce(&T) -> V,
) -> Result<usize> {
    use core::fmt::Write;

    support::text::render(page, |out| writeln!(out, "{}", value(data)))
}

/// Shows a value, or the word that stands for its absence.
pub(crate) struct Or<T>(pub(crate) Option<T>, pub(crate) &'static str);

impl<T: Display> Display for Or<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str(self.1),
        }
    }
}
