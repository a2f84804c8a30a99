// SPDX-License-Identifier: GPL-2.0

//! What the writable files have in common: how they are declared, and how they refuse a value.

use core::fmt::{self, Display};
use kernel::prelude::*;
use logic::{
    parse::{Fault, NumberError},
    rules::{DeviceNameError, ListError, PrefixError},
    settings::ValueError,
    timers::TimersError,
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

impl Refusal for ValueError {
    fn errno(&self) -> Error {
        match self {
            Self::Number(error) | Self::Forever(.., error) => error.errno(),
            Self::Word(_) => EINVAL,
        }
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

impl Refusal for PrefixError {}

impl Refusal for DeviceNameError {}

/// Implements the configfs files of a `$container<$data>`, and `item_type()`, which lists them.
///
/// `show` returns the one value of a file. A file without `store` is read-only.
macro_rules! files {
    ($container:ident<$data:ident>; $($name:ident => $file:tt)*) => {
        files! {
            @number $container<$data> [] [$($name $file)*]
            [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31]
        }
    };
    // `configfs_attrs!` wants each file's id as a literal.
    (
        @number $container:ident<$data:ident> [$($done:tt)*] [$name:ident $file:tt $($rest:tt)*]
        [$id:literal $($ids:literal)*]
    ) => {
        files! { @number $container<$data> [$($done)* $name $id $file] [$($rest)*] [$($ids)*] }
    };
    (
        @number $container:ident<$data:ident>
        [$($name:ident $id:literal { show: $show:expr $(, store: $store:expr)? $(,)? })*] [] $ids:tt
    ) => {
        fn item_type() -> &'static ::kernel::configfs::ItemType<$container<$data>, $data> {
            ::kernel::configfs_attrs! {
                container: $container<$data>,
                data: $data,
                attributes: [$($name: $id),*],
            }
        }

        $(#[::kernel::macros::vtable]
        impl ::kernel::configfs::AttributeOperations<$id> for $data {
            type Data = Self;

            fn show(data: &Self, page: &mut [u8; ::kernel::page::PAGE_SIZE]) -> Result<usize> {
                $crate::files::show(data, page, $show)
            }

            $(fn store(data: &Self, text: &[u8]) -> Result {
                let store: fn(&Self, &[u8]) -> Result = $store;
                store(data, text)
            })?
        })*
    };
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

/// Shows a condition, which is `any` if it is absent.
pub(crate) struct OrAny<T>(pub(crate) Option<T>);

impl<T: Display> Display for OrAny<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str(logic::rules::ANY),
        }
    }
}
