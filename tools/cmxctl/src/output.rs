// SPDX-License-Identifier: GPL-2.0

//! Tables for people and JSON for scripts.

use crate::{
    error::{Error, Result},
    settings::{key, Values},
};
use serde_json::{json, Value};
use std::{
    fmt, fs,
    io::{self, Write},
    path::Path,
};

/// A result in both forms: JSON and text.
pub type Rendered = (Value, String);

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints whichever form of a result was asked for.
    pub fn show(self, json: &Value, text: impl fmt::Display) -> Result {
        if self.json {
            print(format!("{json:#}\n").as_bytes())
        } else {
            print(text.to_string().as_bytes())
        }
    }

    /// Tells the user something that is not part of the result.
    pub fn note(self, text: impl fmt::Display) {
        let _ = writeln!(io::stderr(), "{text}");
    }

    /// Like [`Self::note`], but as JSON if that was asked for.
    pub fn remark(self, text: &str) {
        match self.json {
            true => self.note(json!({"note": text})),
            false => self.note(format!("cmxctl: {}", printable(text))),
        }
    }

    pub fn error(self, error: &Error) {
        let line = if self.json {
            json!({"error": error.message, "status": error.kind as u8}).to_string()
        } else {
            format!("cmxctl: {}", printable(&error.message))
        };
        self.note(line);
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(bytes: &[u8]) -> Result {
    deliver(bytes).map(drop)
}

/// Like [`print()`], but returns whether the pipe still has a reader.
pub fn deliver(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write", Path::new("standard output"), &error))
        }
        result => Ok(result.is_ok()),
    }
}

/// The kernel takes lines of less than 1 KiB.
pub const MAX_LOG_BYTES: usize = 944;

/// The priority of a line in the kernel's log.
#[derive(Clone, Copy)]
pub enum Priority {
    Warning = 4,
    Info = 6,
}

/// Writes to the kernel's log, and so to the journal, also before journald has started.
pub fn kernel_log(priority: Priority, message: &str) {
    let mut message = printable(message);
    while message.len() > MAX_LOG_BYTES {
        message.pop();
    }
    let _ = fs::write(
        "/dev/kmsg",
        format!("<{}>cmxctl: {message}\n", priority as u8),
    );
}

/// Escapes control characters, so that a name cannot drive the terminal or fake a row.
pub fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_control() {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Turns the text of a sysfs file into a JSON number if it is one.
pub fn scalar(text: &str) -> Value {
    match text.parse::<u64>() {
        Ok(number) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}

pub fn to_json(values: &Values) -> Value {
    let pairs = values
        .iter()
        .map(|(setting, value)| (key::name(setting), scalar(&value.text(setting))));
    pairs.collect()
}

/// Returns a JSON value as a table shows it.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Left-aligned columns.
#[derive(Default)]
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(header: &[&str]) -> Self {
        let mut table = Self::default();
        table.row(header);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells = cells.into_iter().map(|cell| printable(cell.as_ref()));
        self.0.push(cells.collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.0.iter().map(Vec::len).max().unwrap_or(0);
        let width = |column| {
            let cells = self.0.iter().filter_map(|row| row.get(column));
            cells.map(|cell: &String| cell.chars().count()).max()
        };
        let widths: Vec<_> = (0..columns).filter_map(width).collect();
        for row in &self.0 {
            let padded = row.iter().zip(&widths);
            let padded: Vec<_> = padded.map(|(cell, &w)| format!("{cell:w$}")).collect();
            writeln!(f, "{}", padded.join("  ").trim_end())?;
        }
        Ok(())
    }
}
