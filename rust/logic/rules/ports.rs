// SPDX-License-Identifier: GPL-2.0

//! Ranges of service ports.

use crate::parse::{self, NumberError};
use core::fmt;

/// One service port, or several in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    first: u16,
    last: u16,
}

impl PortRange {
    /// Parses `PORT` or `FIRST-LAST`.
    ///
    /// ```
    /// let range = logic::rules::PortRange::parse(b"4420 - 4430\n").unwrap();
    /// assert_eq!((range.to_string().as_str(), range.contains(4430)), ("4420-4430", true));
    /// ```
    pub fn parse(text: &[u8]) -> Result<Self, NumberError> {
        let text = text.trim_ascii();
        // A dash at the start is a sign.
        let dash = text.iter().rposition(|&byte| byte == b'-');
        let (first, last) = match dash {
            Some(at @ 1..) => (&text[..at], &text[at + 1..]),
            _ => (text, text),
        };
        let first = parse::narrow(first, 1..=u16::MAX)?;
        let last = parse::narrow(last, first..=u16::MAX)?;
        Ok(Self { first, last })
    }

    /// Its lowest port.
    pub fn first(self) -> u16 {
        self.first
    }

    /// How many ports it has after the first.
    pub fn span(self) -> u16 {
        self.last - self.first
    }

    /// Whether it has `port`.
    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.span() {
            0 => write!(f, "{}", self.first),
            _ => write!(f, "{}-{}", self.first, self.last),
        }
    }
}
