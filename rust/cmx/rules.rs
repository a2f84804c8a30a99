// SPDX-License-Identifier: GPL-2.0

//! The rules: `/sys/kernel/config/rdma_cmx_rules/NAME/`.

use crate::{
    adapters::{self, DeviceSelector},
    invalid::InvalidValue,
    iwarp,
};
use core::fmt::{self, Display};
use hooks::{host, rules::Named, RuleSlot};
use kernel::{
    configfs::{Group, GroupOperations, Subsystem},
    configfs_attrs, new_mutex,
    prelude::*,
    str::CString,
    sync::Mutex,
};
use logic::{
    limits::MAX_RULES,
    parse,
    policy::Policy,
    rules::{self, DeviceName, Rule},
    settings::{Setting, SettingSet},
};
use support::text::Escaped;

/// The directory that holds the rules.
pub(crate) struct Rules;

pub(crate) fn register() -> impl PinInit<Subsystem<Rules>, Error> {
    let item_type = configfs_attrs! {
        container: Subsystem<Rules>,
        data: Rules,
        child: Editor,
        attributes: [],
    };
    Subsystem::new(kernel::c_str!("rdma_cmx_rules"), item_type, Ok(Rules))
}

#[vtable]
impl GroupOperations for Rules {
    type Child = Editor;

    fn make_group(&self, name: &kernel::str::CStr) -> Result<impl PinInit<Group<Editor>, Error>> {
        let own_name = CString::try_from(name)?;
        let slot = RuleSlot::new(&own_name).inspect_err(|&error| {
            if error == ENOSPC {
                support::log!(pr_warn, "there can be {MAX_RULES} rules; remove one first");
            }
        })?;
        let editor = try_pin_init!(Editor {
            name: own_name,
            state <- new_mutex!(EditedRule { draft: Rule::default(), slot }),
        });
        Ok(Group::new(name.try_into()?, item_type(), editor))
    }
}

/// One rule's directory. Its files edit a draft, which `enable` puts in force whole.
#[pin_data]
pub(crate) struct Editor {
    name: CString,
    #[pin]
    state: Mutex<EditedRule>,
}

struct EditedRule {
    draft: Rule,
    slot: RuleSlot,
}

impl EditedRule {
    fn is_pending(&self) -> bool {
        self.slot.in_force().is_some_and(|rule| *rule != self.draft)
    }

    fn find(&self, name: &DeviceName) -> Named {
        adapters::find(name, self.slot.tied_to(name))
    }

    fn adapters(&self) -> DeviceSelector {
        DeviceSelector::new(self.draft.devices.as_ref(), |name| self.find(name))
    }

    fn enable(&mut self) -> Result {
        self.slot.enable(&self.draft, adapters::find)?;
        if let Some(names) = &self.draft.devices {
            // A device may have gone, or a name changed, before the rule was in the table.
            let tied = names.iter().filter_map(|name| self.slot.tied_to(name));
            tied.for_each(adapters::forget_if_gone);
            rdma::each_device(adapters::announce);
        }
        if self.draft.choices.decided().overlaps(SettingSet::GIVING_UP) {
            iwarp::remind(&self.adapters());
        }
        Ok(())
    }
}

macro_rules! editor {
    (connection: [$($name:ident = $id:ident),*], host: $host:tt) => {
        support::configfs_files! {
            Group<Editor>;
            device: |this| OrAny(this.state.lock().draft.devices) => Editor::set_devices,
            port: |this| OrAny(this.state.lock().draft.ports) => Editor::set_ports,
            destination: |this| OrAny(this.state.lock().draft.destinations)
                => Editor::set_destinations,
            $($name: |this| this.choice(Setting::$id)
                => |this, text| this.set_choice(Setting::$id, text),)*
            enable: |this| u8::from(this.state.lock().slot.in_force().is_some())
                => Editor::set_enabled,
            pending: |this| u8::from(this.state.lock().is_pending()),
            hits: |this| this.state.lock().slot.hits(),
            adapter: |this| this.adapters(),
            wait_per_try_ms: |this| this.policy().timers().wait_per_try_ms(),
            give_up_ms: |this| this.policy().give_up_ms(),
            ack_timeout_us: |this| this.policy().ack_timeout_us(),
            dead_link_ms: |this| this.policy().dead_link_ms(),
            min_rnr_timer_us: |this| this.policy().min_rnr_timer_us(),
        }
    };
}

logic::with_cm_settings!(editor);

impl Editor {
    /// Releases `state` before the result is shown, which walks the devices.
    fn adapters(&self) -> DeviceSelector {
        self.state.lock().adapters()
    }

    fn policy(&self) -> Policy {
        self.state.lock().draft.choices.over(host())
    }

    fn choice(&self, setting: Setting) -> impl Display {
        let choice = self.state.lock().draft.choices.get(setting);
        setting.row().show(choice)
    }

    fn set_choice(&self, setting: Setting, text: &[u8]) -> Result {
        let choice = setting.row().parse_for_rule(text);
        let choice = choice.map_err(|e| self.refuse(setting, text, e))?;
        self.state.lock().draft.choices.choose(setting, choice);
        Ok(())
    }

    fn set_devices(&self, text: &[u8]) -> Result {
        self.state.lock().draft.devices = self.condition(Setting::Device, text, rules::devices)?;
        Ok(())
    }

    fn set_ports(&self, text: &[u8]) -> Result {
        self.state.lock().draft.ports = self.condition(Setting::Port, text, rules::ports)?;
        Ok(())
    }

    fn set_destinations(&self, text: &[u8]) -> Result {
        let destinations = self.condition(Setting::Destination, text, rules::destinations)?;
        self.state.lock().draft.destinations = destinations;
        Ok(())
    }

    fn set_enabled(&self, text: &[u8]) -> Result {
        let enable = parse::flag(text).map_err(|e| self.refuse(Setting::Enable, text, e))?;
        let mut state = self.state.lock();
        if enable {
            return state.enable();
        }
        state.slot.disable();
        Ok(())
    }

    fn condition<T, E: InvalidValue>(
        &self,
        setting: Setting,
        text: &[u8],
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<Option<T>> {
        rules::or_any(text, parse).map_err(|e| self.refuse(setting, text, e))
    }

    fn refuse(&self, setting: Setting, text: &[u8], why: impl InvalidValue) -> Error {
        let name = Escaped(self.name.to_bytes());
        why.report(format_args!("rule {name}: {}", setting.name()), text)
    }
}

/// Shows a condition, which is `any` if it is absent.
struct OrAny<T>(Option<T>);

impl<T: Display> Display for OrAny<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str(rules::ANY),
        }
    }
}
