// SPDX-License-Identifier: GPL-2.0

//! `cmxctl target load`.

use crate::{
    error::{Kind, Result},
    kmod, lock,
    output::Output,
    settings::{
        names::{self, IB_SRPT, SRPT_RS},
        Setting,
    },
    srpt::{
        fallback::{self, Fallback},
        parameters,
    },
    store,
    sysfs::Sysfs,
};

/// Load the module that the settings file chooses; modprobe runs this in place of loading ib_srpt
///
/// So the choice holds even if targetcli asks for a target before `cmxctl restore` has run.
#[derive(clap::Args)]
pub struct LoadModule {
    /// The module to load if the settings file has no target table
    #[arg(long, value_name = "MODULE", default_value = IB_SRPT, value_parser = names::module)]
    default: &'static str,
    /// Options for the module
    #[arg(value_name = "NAME=VALUE")]
    options: Vec<String>,
}

impl LoadModule {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let _lock = lock::acquire()?;
        let fallback = match store::saved_target() {
            Ok(saved) if saved.is_empty() && self.default == IB_SRPT => {
                return Fallback::end(sysfs, || kmod::load(sysfs, IB_SRPT, &self.options));
            }
            _ if sysfs.target_module().is_some() => None,
            Ok(mut wanted) => {
                // modprobe passes modprobe.d's options too, but only typed ones beat the file.
                let (mut typed, configured) = (self.options, kmod::options(&[IB_SRPT])?);
                typed.retain(|option| !configured.contains(option));
                wanted.extend(parameters::parse(&typed)?);
                // Setting the port creates the fabric, which pins the module; `restore` sets it.
                wanted.remove(Setting::RdmaCmPort);
                fallback::restore(sysfs, wanted.module().unwrap_or(SRPT_RS), &wanted)?
            }
            Err(error) => {
                let error = error.and("no SRP target is loaded until that is mended");
                Fallback::announce(sysfs, false, error.message.clone());
                return Err(error);
            }
        };
        match fallback {
            Some(Fallback { serving, message }) if !serving => Err(Kind::Missing.because(message)),
            Some(Fallback { message, .. }) => {
                output.error(&Kind::Missing.because(message));
                Ok(())
            }
            None => Ok(()),
        }
    }
}
