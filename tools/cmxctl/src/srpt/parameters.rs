// SPDX-License-Identifier: GPL-2.0

//! The parameters of the two target modules.

use crate::{
    error::{Kind, Result},
    kmod,
    settings::{
        field::{self, DEFAULT, IB_SRPT, SRPT_RS},
        Values,
    },
    sysfs::{self, Sysfs},
};
use logic::{kstrto, limits};
use std::{fmt::Display, path::PathBuf};

pub struct Parameter {
    /// Its key in the settings file.
    pub key: &'static str,
    /// Its value if none is given, unless that depends on the host.
    default: Option<&'static dyn Display>,
    /// Whether it can be changed while the module is loaded.
    pub writable: bool,
    /// Whether `ib_srpt` has it too.
    shared: bool,
}

const fn shared(key: &'static str, default: Option<&'static dyn Display>) -> Parameter {
    Parameter {
        shared: true,
        ..srpt_rs_only(key, default, false)
    }
}

const fn srpt_rs_only(
    key: &'static str,
    default: Option<&'static dyn Display>,
    writable: bool,
) -> Parameter {
    Parameter {
        key,
        default,
        writable,
        shared: false,
    }
}

const ALL: &[Parameter] = &[
    shared(field::SERVICE_GUID, None),
    shared(
        field::MAX_REQUEST_SIZE,
        Some(&limits::DEFAULT_MAX_REQUEST_SIZE),
    ),
    shared(field::SRQ_SIZE, Some(&limits::DEFAULT_SRQ_SIZE)),
    srpt_rs_only(field::IB_CM_ON_ROCE, Some(&'N'), false),
    srpt_rs_only(field::MATCH_INITIATOR_ADDRESS, Some(&'Y'), true),
    srpt_rs_only(field::MAX_CHANNELS, None, true),
    srpt_rs_only(
        field::DEAD_PEER_TIMEOUT,
        Some(&limits::DEFAULT_DEAD_PEER_TIMEOUT_S),
        true,
    ),
    srpt_rs_only(field::LISTEN_ON, Some(&logic::rules::ANY), true),
];

/// Returns the parameters that `module` has.
pub fn of(module: &str) -> impl Iterator<Item = &'static Parameter> + '_ {
    (ALL.iter()).filter(move |parameter| parameter.shared || module == SRPT_RS)
}

impl Parameter {
    fn name(&self) -> &'static str {
        match self.key {
            field::SERVICE_GUID => "srpt_service_guid",
            key => key,
        }
    }

    pub fn file(&self, sysfs: &Sysfs, module: &str) -> PathBuf {
        sysfs.module(module).join("parameters").join(self.name())
    }

    /// Returns its default. One that depends on the host is shown by the loaded module, if at all.
    pub fn default(&self, sysfs: &Sysfs, module: &str) -> Option<String> {
        let name = format!("default_{}", self.name());
        let shown = || sysfs::read(&self.file(sysfs, module).with_file_name(name)).ok();
        self.default.map(ToString::to_string).or_else(shown)
    }
}

/// Reads the parameters of the loaded `module`.
pub fn read(sysfs: &Sysfs, module: &str) -> Result<Values> {
    let mut values = Values::new();
    for parameter in of(module) {
        let file = parameter.file(sysfs, module);
        // After an upgrade the old srpt_rs still serves, and `target switch` is how to unload it.
        if file.exists() {
            values.insert(parameter.key, sysfs::read(&file)?.into());
        }
    }
    // The GUID stays zero until the first device appears; that is not a choice to keep.
    values.retain(|&key, value| key != field::SERVICE_GUID || field::guid(&value.text).is_ok());
    Ok(values)
}

/// Reads the parameters for saving: one that nobody has set is `default`, not its present value.
pub fn chosen(sysfs: &Sysfs, module: &str) -> Result<Values> {
    let (mut values, configured) = (read(sysfs, module)?, configured(module)?);
    for parameter in of(module).filter(|parameter| !configured.contains_key(parameter.key)) {
        let default = parameter.default(sysfs, module);
        let value = values.get_mut(parameter.key);
        if let Some(value) = value.filter(|value| Some(&value.text) == default.as_ref()) {
            *value = DEFAULT.into();
        }
    }
    Ok(values)
}

/// Returns what modprobe.d gives `module`. `srpt_rs` takes the options of `ib_srpt` as well.
pub fn configured(module: &str) -> Result<Values> {
    let options = kmod::options(&[IB_SRPT, module])?;
    parse(&options).map_err(|error| error.at("modprobe.d"))
}

/// Reads `NAME=VALUE` options as the kernel does, and leaves out those that are no parameters.
pub fn parse(options: &[String]) -> Result<Values> {
    let mut values = Values::new();
    for option in options {
        let (name, text) = option.split_once('=').unwrap_or((option, "1"));
        let (name, text) = (name.replace('-', "_"), text.trim_matches('"'));
        let Some(&Parameter { key, .. }) = ALL.iter().find(|known| known.name() == name) else {
            continue;
        };
        let is_guid = key == field::SERVICE_GUID;
        let text = match kstrto::number(text.as_bytes(), is_guid) {
            Ok(0) if is_guid => continue,
            Ok(guid) if is_guid => format!("{guid:016x}"),
            Ok(number) => number.to_string(),
            Err(_) => text.into(),
        };
        for field in field::TARGET.iter().filter(|field| field.name == key) {
            let checked = (field.check)(&text);
            let checked = checked.map_err(|why| Kind::Invalid.because(why).at(option))?;
            values.insert(key, checked.into());
        }
    }
    Ok(values)
}

/// Fills in what modprobe.d gives `module` wherever `wanted` has no value of its own.
pub fn resolve(module: &str, wanted: &Values) -> Result<Values> {
    let mut values = wanted.clone();
    for (key, value) in configured(module)? {
        if values.get(key).is_none_or(|own| own.text == DEFAULT) {
            values.insert(key, value);
        }
    }
    Ok(values)
}

/// Formats `values` as options for loading `module`.
pub fn options(module: &str, values: &Values) -> Vec<String> {
    let option = |parameter: &Parameter| {
        let value = values.get(parameter.key)?;
        (value.text != DEFAULT).then(|| format!("{}={}", parameter.name(), value.text))
    };
    of(module).filter_map(option).collect()
}
