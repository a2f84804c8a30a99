// SPDX-License-Identifier: GPL-2.0

//! The names of modules, rules and adapters.

use logic::settings::{Setting, Unit};

pub const TARGET_MODULES: &[&str] = match Setting::Module.row().unit {
    Unit::Word(words) => words,
    _ => &[],
};
pub const SRPT_RS: &str = TARGET_MODULES[0];
pub const IB_SRPT: &str = TARGET_MODULES[1];

/// To modprobe a dash and an underscore are the same.
pub fn fold(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('-', "_")
}

pub fn module(text: &str) -> Result<&'static str, String> {
    let known = TARGET_MODULES.iter().find(|&&name| name == fold(text));
    (known.copied()).ok_or_else(|| format!("expected {SRPT_RS} or {IB_SRPT}"))
}

/// Accepts `0x` and 16 digits, or the form with colons that `node_guid` has.
pub fn guid(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.strip_prefix("0x").unwrap_or(&text).replace(':', "");
    let is_whole = digits.len() == 16 && digits.bytes().all(|b| b.is_ascii_hexdigit());
    match u64::from_str_radix(&digits, 16) {
        Ok(guid @ 1..) if is_whole => Ok(guid),
        _ => Err(
            "expected 16 hexadecimal digits, not all zero, such as \"0x0002c90300a1b2c0\"".into(),
        ),
    }
}

/// Checks that `name` can be one directory in configfs.
pub fn rule(name: &str) -> Result<String, String> {
    if matches!(name, "" | "." | "..") || name.len() > 255 || name.contains(['/', '\0']) {
        return Err("a rule's name is a file name of 1..255 bytes, without a slash".into());
    }
    // The decoder leaves this for bytes that are not UTF-8, which are harmless only in comments.
    if name.contains(char::REPLACEMENT_CHARACTER) {
        return Err("this is not UTF-8; save it as UTF-8".into());
    }
    Ok(name.into())
}
