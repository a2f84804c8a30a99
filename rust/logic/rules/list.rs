// SPDX-License-Identifier: GPL-2.0

//! A few values in one file.

use core::fmt;

/// How many values a [`List`] holds.
pub const MAX_VALUES: usize = 8;

/// From one to [`MAX_VALUES`] different values, in the order in which they were written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<T>([Option<T>; MAX_VALUES]);

impl<T: Copy + PartialEq> List<T> {
    /// Parses values with commas between them. A value that is given twice counts once.
    pub fn parse<E>(
        text: &[u8],
        parse: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<Self, ListError<E>> {
        let mut values = [None; MAX_VALUES];
        for text in text.split(|&byte| byte == b',') {
            let value = Some(parse(text).map_err(ListError::Value)?);
            let mut free = values.iter_mut().filter(|at| at.is_none() || **at == value);
            *free.next().ok_or(ListError::TooMany)? = value;
        }
        Ok(Self(values))
    }

    /// The values.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map_while(Option::as_ref)
    }

    /// The values of a condition, or one `None` for a condition that every request meets.
    pub fn or_any(list: &Option<Self>) -> impl Iterator<Item = Option<T>> + '_ {
        let values = list.iter().flat_map(|list| list.iter().copied().map(Some));
        values.chain(list.is_none().then_some(None))
    }
}

impl<T: fmt::Display> fmt::Display for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, value) in self.0.iter().flatten().enumerate() {
            write!(f, "{}{value}", if index > 0 { "," } else { "" })?;
        }
        Ok(())
    }
}

/// Why [`List::parse`] refused a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListError<E> {
    /// One of the values is wrong.
    Value(E),
    /// There are more than [`MAX_VALUES`].
    TooMany,
}

impl<E: fmt::Display> fmt::Display for ListError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(error) => error.fmt(f),
            Self::TooMany => write!(f, "a list holds {MAX_VALUES} values; use a second rule"),
        }
    }
}

impl<E: core::error::Error> core::error::Error for ListError<E> {}
