// SPDX-License-Identifier: GPL-2.0

//! Settings that have been checked.

use crate::error::Result;
use std::collections::BTreeMap;

/// The version of the settings file.
pub const VERSION: u64 = 1;

/// A checked value, in the form in which the kernel reads it back.
#[derive(Clone, Debug)]
pub struct Value {
    pub text: String,
    /// The file and line that it came from.
    pub origin: Option<String>,
}

impl<T: Into<String>> From<T> for Value {
    fn from(text: T) -> Self {
        let text = text.into();
        Self { text, origin: None }
    }
}

impl Value {
    /// Prefixes an error with the file and line of this value.
    pub fn with_origin<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match &self.origin {
            Some(origin) => error.at(origin),
            None => error,
        })
    }
}

/// Values by field name.
pub type Values = BTreeMap<&'static str, Value>;

/// The settings of the connection manager.
#[derive(Debug, Default)]
pub struct Cm {
    pub host: Values,
    pub rules: BTreeMap<String, Values>,
}

#[derive(Debug)]
pub struct Settings {
    pub cm: Cm,
    pub target: Values,
}

/// Gathers the options that were given on a command line.
pub fn given<const N: usize>(options: [(&'static str, Option<String>); N]) -> Values {
    let present = |(name, text): (_, Option<String>)| Some((name, text?.into()));
    options.into_iter().filter_map(present).collect()
}
