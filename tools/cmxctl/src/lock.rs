// SPDX-License-Identifier: GPL-2.0

//! Lets one `cmxctl` at a time change the host, and lets it finish.

use crate::error::{Error, Kind, Result};
use nix::{
    fcntl::{Flock, FlockArg},
    sys::signal::SigSet,
};
use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// Holds state that a reboot must clear.
pub const RUN_DIR: &str = "/run/rdma-cmx";

/// Waits for any other `cmxctl` that changes the host, then blocks signals.
///
/// They stay blocked, also in `modprobe`, so that none leaves a change half done.
pub fn acquire() -> Result<Flock<File>> {
    let path = Path::new(RUN_DIR).join("lock");
    let lock = || {
        fs::create_dir_all(RUN_DIR)?;
        // Only root may open it: any user who held the lock could stall the boot.
        let file = (File::options().create(true).append(true).mode(0o600)).open(&path)?;
        Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| io::Error::from(errno))
    };
    let lock = lock().map_err(|error| Error::io("lock", &path, &error))?;
    (SigSet::all().thread_block())
        .map_err(|error| Kind::Refused.because(format!("cannot block signals: {error}")))?;
    Ok(lock)
}
