// SPDX-License-Identifier: GPL-2.0

//! Lets `ib_srpt` stand in for an `srpt_rs` that cannot be loaded, where that is safe.

use super::{access, lio, module, parameters, saveconfig};
use crate::{
    error::{Error, Kind, Result},
    lock::RUN_DIR,
    output::{self, Priority},
    settings::{
        names::{IB_SRPT, SRPT_RS},
        Setting, Values,
    },
    store,
    sysfs::Sysfs,
};
use serde_json::{json, Value};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// The outcome of a failure to load `srpt_rs`.
pub struct Fallback {
    /// Whether `ib_srpt` serves instead. If not, the saved targets were not created.
    pub serving: bool,
    pub message: String,
}

fn state_file() -> PathBuf {
    Path::new(RUN_DIR).join("fallback")
}

fn read_state() -> Option<Value> {
    serde_json::from_slice(&fs::read(state_file()).ok()?).ok()
}

/// Changes when `ib_srpt` is reloaded.
fn module_inode(sysfs: &Sysfs) -> Option<u64> {
    Some(fs::metadata(sysfs.module(IB_SRPT)).ok()?.ino())
}

impl Fallback {
    /// Tries `ib_srpt` and records the outcome. `cause` is why `srpt_rs` is missing.
    fn attempt(sysfs: &Sysfs, wanted: &Values, cause: &Error) -> Self {
        let outcome = start_ib_srpt(sysfs, wanted).map_err(|error| error.message);
        let what = match &outcome {
            Ok(()) => "ib_srpt stands in for srpt_rs".into(),
            Err(why) if sysfs.target_module().is_some() => format!(
                "ib_srpt is loaded and was left as it is, but may not stand in for srpt_rs, \
                 because {why}"
            ),
            Err(why) => format!("ib_srpt may not stand in for srpt_rs, because {why}"),
        };
        Self::announce(
            sysfs,
            outcome.is_ok(),
            format!("{what} ({})", cause.message),
        )
    }

    /// Reports the outcome in the kernel's log, and saves it for `cmxctl status`.
    pub fn announce(sysfs: &Sysfs, serving: bool, message: String) -> Self {
        // Whoever ran modprobe may discard our output.
        output::kernel_log(Priority::Warning, &message);
        let fallback = Self { serving, message };
        fallback.save(sysfs);
        fallback
    }

    /// Errors are ignored: a full /run must not keep the target from serving.
    fn save(&self, sysfs: &Sysfs) {
        let module_inode = module_inode(sysfs).filter(|_| self.serving);
        let state = json!({"instance": module_inode, "message": self.message});
        let _ = fs::write(state_file(), state.to_string());
    }

    /// Returns the last attempt, if it still describes the host.
    pub fn current(sysfs: &Sysfs) -> Option<Self> {
        let state = read_state()?;
        let recorded = state["instance"].as_u64();
        let holds = match recorded {
            Some(_) => recorded == module_inode(sysfs),
            None => sysfs.target_module() != Some(SRPT_RS),
        };
        holds.then(|| Self {
            serving: recorded.is_some(),
            message: state["message"].as_str().unwrap_or_default().into(),
        })
    }

    /// Whether a refused fallback kept the saved targets from being created. Loading `srpt_rs` by
    /// hand does not create them.
    pub fn targets_withheld() -> bool {
        read_state().is_some_and(|state| state["instance"].is_null())
    }

    /// Runs `choose`, which loads the chosen module, and clears the fallback if that succeeds.
    pub fn end(sysfs: &Sysfs, choose: impl FnOnce() -> Result) -> Result {
        let (before, result) = (Self::current(sysfs), choose());
        match before {
            // The rollback may have reloaded ib_srpt, which changes its inode.
            Some(fallback) if result.is_err() => fallback.save(sysfs),
            _ if result.is_ok() => drop(fs::remove_file(state_file())),
            _ => {}
        }
        result
    }
}

/// Says why the chosen module does not serve, and which ACLs change their meaning as a result.
pub fn warnings(sysfs: &Sysfs) -> Result<Vec<String>> {
    let saved = store::saved_target();
    let (saved, loaded) = (saved.unwrap_or_default(), sysfs.target_module());
    let mut warnings = match (Fallback::current(sysfs), loaded, saved.module()) {
        (Some(fallback), ..) => vec![fallback.message],
        (None, Some(loaded), Some(chosen)) if loaded != chosen => {
            vec![format!(
                "{loaded} is loaded, but {} chooses {chosen}",
                store::DEFAULT_FILE
            )]
        }
        _ => return Ok(Vec::new()),
    };
    if loaded == Some(IB_SRPT) {
        let parameters = parameters::resolve(SRPT_RS, &saved)?;
        let differences = access::differences(&lio::read(sysfs)?, &parameters)?;
        warnings.extend(differences.iter().map(access::Difference::standing_in));
    }
    Ok(warnings)
}

/// Applies `wanted` to `ib_srpt`, unless that would let anyone do more.
fn start_ib_srpt(sysfs: &Sysfs, wanted: &Values) -> Result {
    let values = parameters::resolve(SRPT_RS, wanted)?;
    match refusal_reason(sysfs, &values)? {
        None => module::restore(sysfs, IB_SRPT, &values),
        Some(why) => Err(Kind::Refused
            .because(why)
            .and("to accept that, run `cmxctl target switch ib_srpt --force`")),
    }
}

/// Says why a fallback is unsafe. At boot no target exists yet, so the saved ones count too.
fn refusal_reason(sysfs: &Sysfs, values: &Values) -> Result<Option<String>> {
    if let Some(saved) = values.text(Setting::NoFallback) {
        return Ok(Some(saved));
    }
    let live = access::extra_access(&lio::read(sysfs)?, values)?;
    Ok(live.or(access::extra_access(&saveconfig::read(sysfs)?, values)?))
}

/// Applies `wanted` to `module`, or falls back if that is `srpt_rs` and it cannot be loaded.
pub fn restore(sysfs: &Sysfs, module: &'static str, wanted: &Values) -> Result<Option<Fallback>> {
    let Err(error) = Fallback::end(sysfs, || module::restore(sysfs, module, wanted)) else {
        return Ok(None);
    };
    let missing = error.kind == Kind::Missing;
    if missing && module == SRPT_RS && sysfs.target_module() != Some(SRPT_RS) {
        return Ok(Some(Fallback::attempt(sysfs, wanted, &error)));
    }
    Err(error)
}
