// SPDX-License-Identifier: GPL-2.0

//! The settings file and its drop-ins on disk.

use crate::{
    error::{Error, Kind, Result},
    settings::{layers::Layers, reader::Layer, Values},
    sysfs,
};
use atomic_write_file::AtomicWriteFile;
use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

pub const DEFAULT_FILE: &str = "/etc/rdma-cmx/settings.toml";

/// Far more than a file with a full table of rules needs.
const MAX_MIB: u64 = 4;

/// Reads and checks one file, or standard input for `-`.
fn read_file(path: &Path, is_drop_in: bool) -> Result<Layer> {
    let failed = |error| Error::io("read", path, &error);
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(fs::File::open(path).map_err(failed)?)
    };
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    (source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)).map_err(failed)?;
    if bytes.len() as u64 > MAX_MIB << 20 {
        let message = format!("{name} is too large: a settings file may have {MAX_MIB} MiB");
        return Err(Kind::Invalid.because(message));
    }
    Ok(Layer::parse(&name, &bytes, is_drop_in))
}

/// Reads `settings.d/*.toml` for `settings.toml`, and likewise for any other name up to its first dot.
fn drop_ins(path: &Path) -> Vec<Layer> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let dir = path.with_file_name(format!("{}.d", name.split('.').next().unwrap_or_default()));
    if path == Path::new("-") || !dir.is_dir() {
        return Vec::new();
    }
    let read = |name: &String| read_file(&dir.join(name), true).unwrap_or_else(Layer::failed);
    // Editors keep hidden files beside the one that they edit.
    let is_drop_in = |name: &&String| name.ends_with(".toml") && !name.starts_with('.');
    match sysfs::list(&dir) {
        Ok(names) => names.iter().filter(is_drop_in).map(read).collect(),
        Err(error) => vec![Layer::failed(error)],
    }
}

/// Reads a settings file and its drop-ins. With drop-ins, the file itself need not exist.
pub fn read(path: &Path) -> Result<Layers> {
    let drop_ins = drop_ins(path);
    let main = match read_file(path, false) {
        Err(error) if error.kind == Kind::Missing && !drop_ins.is_empty() => None,
        main => Some(main?),
    };
    Ok(Layers { main, drop_ins })
}

/// Reads files that need not have been saved yet. A read error is reported for both sections.
pub fn previous(path: &Path) -> Layers {
    let is_saved = fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0);
    Layers {
        main: is_saved.then(|| read_file(path, false).unwrap_or_else(Layer::failed)),
        drop_ins: drop_ins(path),
    }
}

/// Reads the `[target]` table of the default files, which is what applies at boot.
pub fn saved_target() -> Result<Values> {
    previous(Path::new(DEFAULT_FILE)).merged().target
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
