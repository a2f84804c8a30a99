// SPDX-License-Identifier: GPL-2.0

//! Errors, each with the exit status that tells a script what went wrong.

use std::{fmt::Display, io, path::Path};

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The exit status. Clap also uses 2 for a bad command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Refused = 1,
    Invalid = 2,
    Missing = 3,
    Permission = 4,
    Losses = 5,
    OnlyCm = 6,
    OnlyTarget = 7,
    Unhealthy = 8,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Kind {
    pub fn because(self, message: impl Display) -> Error {
        Error {
            kind: self,
            message: message.to_string(),
        }
    }
}

impl Error {
    /// Describes a failure to `verb` the file at `path`.
    pub fn io(verb: &str, path: &Path, error: &io::Error) -> Self {
        let what = format!("cannot {verb} {}", path.display());
        match error.kind() {
            io::ErrorKind::PermissionDenied => {
                Kind::Permission.because(format!("{what}: permission denied; run cmxctl as root"))
            }
            io::ErrorKind::NotFound => Kind::Missing.because(format!("{what}: it does not exist")),
            _ => Kind::Refused.because(format!("{what}: {error}")),
        }
    }

    /// Puts `location` in front of the message.
    pub fn at(self, location: impl Display) -> Self {
        self.kind.because(format!("{location}: {}", self.message))
    }

    /// Adds `remark` to the end of the message.
    pub fn and(self, remark: impl Display) -> Self {
        self.kind.because(format!("{}; {remark}", self.message))
    }
}
