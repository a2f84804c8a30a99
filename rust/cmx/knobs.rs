// SPDX-License-Identifier: GPL-2.0

//! The host-wide settings: `/sys/kernel/config/rdma_cmx/` and the module's parameters.

use crate::{adapters::DeviceSelector, invalid::InvalidValue, iwarp};
use core::fmt::Display;
use hooks::{host, update_host};
use kernel::{configfs::Subsystem, prelude::*};
use logic::{
    settings::{Setting, SettingSet},
    timers::Timers,
};

/// The configfs directory.
pub(crate) struct Knobs;

pub(crate) fn register() -> impl PinInit<Subsystem<Knobs>, Error> {
    Subsystem::new(kernel::c_str!("rdma_cmx"), item_type(), Ok(Knobs))
}

macro_rules! knobs {
    (connection: [$($name:ident = $id:ident),*], host: [$($own:ident = $own_id:ident),*]) => {
        support::parameters! {
            $((Setting::$id): |()| show(Setting::$id) => |(), text| set(Setting::$id, text),)*
        }

        support::configfs_files! {
            Subsystem<Knobs>;
            $($name: |_| show(Setting::$id) => |_, text| store(Setting::$id, text),)*
            $($own: |_| show(Setting::$own_id) => |_, text| store(Setting::$own_id, text),)*
            cm_timers: |_| host().timers() => |_, text| store_timers(text),
            wait_per_try_ms: |_| host().timers().wait_per_try_ms(),
            give_up_ms: |_| host().give_up_ms(),
            ack_timeout_us: |_| host().ack_timeout_us(),
            dead_link_ms: |_| host().dead_link_ms(),
            min_rnr_timer_us: |_| host().min_rnr_timer_us(),
        }
    };
}

logic::with_cm_settings!(knobs);

fn show(setting: Setting) -> impl Display {
    let value = match rdma::settings::Setting::find(setting) {
        Some(own) => Some(own.get()),
        None if setting == Setting::Record => Some(hooks::record::is_on().into()),
        None => host().get(setting),
    };
    setting.row().show(value.into())
}

fn set(setting: Setting, text: &[u8]) -> Result {
    let value = setting.row().parse_for_host(text);
    let value = value.map_err(|e| e.report(setting.name(), text))?;
    match rdma::settings::Setting::find(setting) {
        Some(own) => own.set(value.ok_or(EINVAL)?),
        None if setting == Setting::Record => hooks::set_recording(value == Some(1)),
        None => update_host(|host| host.choose(setting, value)),
    }
}

fn store(setting: Setting, text: &[u8]) -> Result {
    set(setting, text)?;
    if SettingSet::GIVING_UP.contains(setting) {
        remind();
    }
    Ok(())
}

fn store_timers(text: &[u8]) -> Result {
    let both = Timers::parse(text).map_err(|e| e.report("cm_timers", text))?;
    update_host(|host| host.set_timers(both))?;
    remind();
    Ok(())
}

/// Not for the parameters, which can be set before the module knows any device.
fn remind() {
    if host().tuned().overlaps(SettingSet::GIVING_UP) {
        iwarp::remind(&DeviceSelector::ALL);
    }
}
