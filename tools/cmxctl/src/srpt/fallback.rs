// SPDX-License-Identifier: GPL-2.0

//! Lets `ib_srpt` stand in for an `srpt_rs` that cannot be loaded, where that is safe.

use super::{access, lio, module, parameters, saveconfig};
use crate::{
    error::{Error, Kind, Result},
    lock::RUN_DIR,
    output,
    settings::{
        field::{self, IB_SRPT, SRPT_RS},
        Values,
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

/// What became of the storage without the chosen module.
pub struct Fallback {
    /// Whether `ib_srpt` stands in. If not, the target was left closed.
    pub serving: bool,
    pub message: String,
}

fn note() -> PathBuf {
    Path::new(RUN_DIR).join("fallback")
}

fn read_note() -> Option<Value> {
    serde_json::from_slice(&fs::read(note()).ok()?).ok()
}

/// Tells one load of `ib_srpt` from the next.
fn instance(sysfs: &Sysfs) -> Option<u64> {
    Some(fs::metadata(sysfs.module(IB_SRPT)).ok()?.ino())
}

impl Fallback {
    /// Tries `ib_srpt` and records the outcome. `cause` is why `srpt_rs` is missing.
    fn attempt(sysfs: &Sysfs, wanted: &Values, cause: &Error) -> Self {
        let outcome = stand_in(sysfs, wanted).map_err(|error| error.message);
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

    /// Tells the journal and `cmxctl status`.
    pub fn announce(sysfs: &Sysfs, serving: bool, message: String) -> Self {
        output::kernel_log(&message);
        let fallback = Self { serving, message };
        fallback.record(sysfs);
        fallback
    }

    /// The storage does not depend on being able to say this.
    fn record(&self, sysfs: &Sysfs) {
        let instance = instance(sysfs).filter(|_| self.serving);
        let record = json!({"instance": instance, "message": self.message});
        let _ = fs::write(note(), record.to_string());
    }

    /// Returns the last attempt, if it still describes the host.
    pub fn current(sysfs: &Sysfs) -> Option<Self> {
        let record = read_note()?;
        let recorded = record["instance"].as_u64();
        let holds = match recorded {
            Some(_) => recorded == instance(sysfs),
            None => sysfs.target_module() != Some(SRPT_RS),
        };
        holds.then(|| Self {
            serving: recorded.is_some(),
            message: record["message"].as_str().unwrap_or_default().into(),
        })
    }

    /// Whether the saved targets were left out. Loading `srpt_rs` by hand does not bring them.
    pub fn left_closed() -> bool {
        read_note().is_some_and(|record| record["instance"].is_null())
    }

    /// Runs `choose`, which ends any fallback if it has the chosen module serve.
    pub fn end(sysfs: &Sysfs, choose: impl FnOnce() -> Result) -> Result {
        let (before, result) = (Self::current(sysfs), choose());
        match before {
            // Going back may have loaded the stand-in anew.
            Some(fallback) if result.is_err() => fallback.record(sysfs),
            _ if result.is_ok() => drop(fs::remove_file(note())),
            _ => {}
        }
        result
    }
}

/// Says why the chosen module does not serve, and which ACLs mean something else for that.
pub fn warnings(sysfs: &Sysfs) -> Result<Vec<String>> {
    let saved = store::saved_target();
    let (saved, loaded) = (saved.unwrap_or_default(), sysfs.target_module());
    let mut warnings = match (Fallback::current(sysfs), loaded, module::named(&saved)) {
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
fn stand_in(sysfs: &Sysfs, wanted: &Values) -> Result {
    let values = parameters::resolve(SRPT_RS, wanted)?;
    match objection(sysfs, &values)? {
        None => module::restore(sysfs, IB_SRPT, &values),
        Some(why) => Err(Kind::Refused
            .because(why)
            .and("to accept that, run `cmxctl target switch ib_srpt --force`")),
    }
}

/// At boot the targets do not exist yet, so this also goes by what targetcli and we have saved.
fn objection(sysfs: &Sysfs, values: &Values) -> Result<Option<String>> {
    if let Some(saved) = values.get(field::NO_FALLBACK) {
        return Ok(Some(saved.text.clone()));
    }
    let live = access::widening(&lio::read(sysfs)?, values)?;
    Ok(live.or(access::widening(&saveconfig::read(sysfs)?, values)?))
}

/// Has `module` serve as `wanted`, or falls back if that is `srpt_rs` and it cannot be loaded.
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
