// SPDX-License-Identifier: GPL-2.0

//! A series of changes to the kernel, which is rolled back if one of them fails.

use crate::{error::Result, sysfs};
use std::path::PathBuf;

#[derive(Default)]
pub struct Transaction<'a> {
    undo: Vec<Box<dyn FnOnce() -> Result + 'a>>,
}

/// Runs `steps`, and rolls back what they did if they fail.
pub fn atomically<'a>(steps: impl FnOnce(&mut Transaction<'a>) -> Result) -> Result {
    let mut transaction = Transaction::default();
    let Err(error) = steps(&mut transaction) else {
        return Ok(());
    };
    if transaction.undo.is_empty() {
        return Err(error);
    }
    let undone = transaction.undo.into_iter().rev().map(|undo| undo());
    let failures: Vec<_> = undone.filter_map(|r| Some(r.err()?.message)).collect();
    Err(if failures.is_empty() {
        error.and("this was undone")
    } else {
        error.and(format!("undoing also failed: {}", failures.join("; ")))
    })
}

impl<'a> Transaction<'a> {
    /// Registers `undo` for a rollback. The last one registered runs first.
    pub fn on_failure(&mut self, undo: impl FnOnce() -> Result + 'a) {
        self.undo.push(Box::new(undo));
    }

    /// Writes `text`, unless the file already holds it.
    pub fn write(&mut self, path: PathBuf, text: &str) -> Result {
        let old = sysfs::read(&path)?;
        if old != text {
            sysfs::write(&path, text)?;
            self.on_failure(move || sysfs::write(&path, &old));
        }
        Ok(())
    }

    pub fn make_dir(&mut self, path: PathBuf) -> Result {
        sysfs::make_dir(&path)?;
        self.on_failure(move || sysfs::remove_dir(&path));
        Ok(())
    }
}
