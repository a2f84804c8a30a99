// SPDX-License-Identifier: GPL-2.0

//! Numbers as the kernel's `kstrtoull` reads them, for files that must behave like a C driver's.

use crate::parse::Fault;
use core::num::IntErrorKind;

/// Parses a number. Unless it is `hexadecimal`, its prefix decides, and a leading 0 means octal.
///
/// ```
/// use logic::{kstrto::number, parse::Fault};
///
/// assert_eq!(number(b"010\n", false), Ok(8));
/// assert_eq!(number(b"010", true), Ok(16));
/// assert_eq!(number(b"++1", false), Err(Fault::NotANumber));
/// assert_eq!(number(b"0x10000000000000000", false), Err(Fault::OutOfRange));
/// ```
pub fn number(text: &[u8], hexadecimal: bool) -> Result<u64, Fault> {
    let text = core::str::from_utf8(text).map_err(|_| Fault::NotANumber)?;
    let text = text.strip_suffix('\n').unwrap_or(text);
    let text = text.strip_prefix('+').unwrap_or(text);
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None if hexadecimal => (text, 16),
        None if text.starts_with('0') => (text, 8),
        None => (text, 10),
    };
    match u64::from_str_radix(digits, radix) {
        Ok(value) if !digits.starts_with('+') => Ok(value),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(Fault::OutOfRange),
        _ => Err(Fault::NotANumber),
    }
}
