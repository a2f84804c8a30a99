// SPDX-License-Identifier: GPL-2.0

//! The settings of a host, as the kernel, the settings file and the command line all spell them.

pub mod change;
pub mod field;
pub mod file;

use crate::{
    error::{Kind, Result},
    sysfs::{self, Sysfs},
};
use field::Field;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// A checked value, in the form in which the kernel reads it back.
#[derive(Clone, Debug)]
pub struct Value {
    pub text: String,
    /// The file and line that it came from.
    pub origin: Option<String>,
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self { text, origin: None }
    }
}

/// Values by field name.
pub type Values = BTreeMap<&'static str, Value>;

#[derive(Debug, Default)]
pub struct Settings {
    pub host: Values,
    pub rules: BTreeMap<String, Values>,
    pub target: Values,
}

impl Settings {
    /// Reads what is in force.
    pub fn current(sysfs: &Sysfs) -> Result<Self> {
        let mut settings = Self {
            host: read(&sysfs.knobs(), field::HOST)?,
            rules: BTreeMap::new(),
            target: read_target(sysfs)?,
        };
        for name in sysfs::list(&sysfs.rules())? {
            let dir = sysfs.rules().join(&name);
            if sysfs::read(&dir.join("pending"))? == "1" {
                // The kernel shows only the draft, so the values in force would be lost.
                return Err(Kind::Refused.because(format!(
                    "rule {name:?} has edits that are not in force; \
                     apply them with `cmxctl rule set`, or remove the rule"
                )));
            }
            settings.rules.insert(name, read(&dir, field::RULE)?);
        }
        Ok(settings)
    }
}

/// Reads `fields` from the files of the same names in `dir`.
pub fn read(dir: &Path, fields: &[Field]) -> Result<Values> {
    let one = |field: &Field| Ok((field.name, sysfs::read(&dir.join(field.name))?.into()));
    fields.iter().map(one).collect()
}

/// Reads what targetcli does not save. It is empty while no target module is loaded.
pub fn read_target(sysfs: &Sysfs) -> Result<Values> {
    let mut values = Values::new();
    if let Some(module) = sysfs.target_module() {
        let guid = sysfs::read(&guid_file(sysfs, module))?;
        // The GUID stays zero until the first device appears; that is not a choice to keep.
        if field::guid(&guid).is_ok() {
            values.insert(field::SERVICE_GUID, guid.into());
        }
        if sysfs.fabric().exists() {
            values.insert(field::RDMA_CM_PORT, sysfs::read(&port_file(sysfs))?.into());
        }
    }
    Ok(values)
}

fn guid_file(sysfs: &Sysfs, module: &str) -> PathBuf {
    sysfs.module(module).join("parameters/srpt_service_guid")
}

fn port_file(sysfs: &Sysfs) -> PathBuf {
    sysfs.fabric().join("discovery_auth/rdma_cm_port")
}

/// Gathers the options that were given on a command line.
pub fn given<const N: usize>(options: [(&'static str, Option<String>); N]) -> Values {
    let present = |(name, text): (_, Option<String>)| Some((name, text?.into()));
    options.into_iter().filter_map(present).collect()
}
