// SPDX-License-Identifier: GPL-2.0

//! The settings file on disk.

use crate::{
    error::{Error, Kind, Result},
    settings::{
        reader::{self, Sections},
        Values,
    },
};
use atomic_write_file::AtomicWriteFile;
use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

pub const DEFAULT_FILE: &str = "/etc/rdma-cmx/settings.toml";

/// Far more than a file with a full table of rules needs.
const MAX_BYTES: u64 = 4 << 20;

/// Reads and checks a file, or standard input for `-`.
pub fn read(path: &Path) -> Result<Sections> {
    let failed = |error| Error::io("read", path, &error);
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(fs::File::open(path).map_err(failed)?)
    };
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    (source.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(failed)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Kind::Invalid.because(format!("{name} is too large to be a settings file")));
    }
    Ok(reader::parse(&name, &bytes))
}

/// Reads a file that need not have been saved yet. A read error is reported for both sections.
pub fn previous(path: &Path) -> Sections {
    let saved = fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0);
    if !saved {
        return Sections::default();
    }
    read(path).unwrap_or_else(|error| Sections {
        cm: Err(error.clone()),
        target: Err(error),
    })
}

/// Reads the `[target]` table of the default file, which is what applies at boot.
pub fn saved_target() -> Result<Values> {
    previous(Path::new(DEFAULT_FILE)).target
}

/// Opens a file that replaces `path` in one step when it is committed.
pub fn open_replacement(path: &Path) -> io::Result<AtomicWriteFile> {
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    AtomicWriteFile::open(path)
}

/// A new file, and a copy of the one that it replaces. Both are on disk, but not yet in place.
pub struct Staged {
    path: PathBuf,
    files: Vec<AtomicWriteFile>,
}

impl Staged {
    pub fn new(path: &Path, text: &str) -> Result<Self> {
        let files = stage(path, text).map_err(|error| Error::io("write", path, &error))?;
        let path = path.into();
        Ok(Self { path, files })
    }

    pub fn commit(self) -> Result {
        let result = self.files.into_iter().try_for_each(AtomicWriteFile::commit);
        result.map_err(|error| Error::io("write", &self.path, &error))
    }
}

fn stage(path: &Path, text: &str) -> io::Result<Vec<AtomicWriteFile>> {
    // Replace the target of a symbolic link, not the link.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    let (mut new, mut files) = (open_replacement(&path)?, Vec::new());
    if path.exists() {
        let mut name = path.clone().into_os_string();
        name.push(".old");
        let mut old = AtomicWriteFile::open(name)?;
        old.set_permissions(fs::metadata(&path)?.permissions())?;
        old.write_all(&fs::read(&path)?)?;
        files.push(old);
    }
    new.write_all(text.as_bytes())?;
    files.push(new);
    // Some file systems report a full disk only now.
    files.iter().try_for_each(|file| file.sync_all())?;
    Ok(files)
}
