// SPDX-License-Identifier: GPL-2.0

//! How the writable files refuse a value.

use core::fmt::Display;
use kernel::prelude::*;
use logic::{
    parse::{Fault, NumberError},
    rules::{DeviceNameError, ListError, PrefixError},
    settings::ValueError,
    timers::TimersError,
};
use support::text::Escaped;

/// A reason to refuse a text.
pub(crate) trait InvalidValue: Display {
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

impl InvalidValue for NumberError {
    fn errno(&self) -> Error {
        match self.fault {
            Fault::OutOfRange => ERANGE,
            Fault::Empty | Fault::NotANumber => EINVAL,
        }
    }
}

impl InvalidValue for TimersError {
    fn errno(&self) -> Error {
        match self {
            Self::Timeout(error) | Self::Retries(error) => error.errno(),
            Self::NotAPair => EINVAL,
        }
    }
}

impl InvalidValue for ValueError {
    fn errno(&self) -> Error {
        match self {
            Self::Number(error) | Self::Forever(.., error) => error.errno(),
            Self::Word(_) => EINVAL,
        }
    }
}

impl<E: InvalidValue> InvalidValue for ListError<E> {
    fn errno(&self) -> Error {
        match self {
            Self::Value(error) => error.errno(),
            Self::TooMany => E2BIG,
        }
    }
}

impl InvalidValue for PrefixError {}

impl InvalidValue for DeviceNameError {}
