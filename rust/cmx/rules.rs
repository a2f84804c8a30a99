// SPDX-License-Identifier: GPL-2.0

//! The rules: `/sys/kernel/config/rdma_cmx_rules/NAME/`.

use crate::{
    files::{files, Refusal},
    iwarp,
};
use core::fmt::{self, Display};
use kernel::{
    configfs::{Group, GroupOperations, Subsystem},
    configfs_attrs, new_mutex,
    prelude::*,
    sync::Mutex,
};
use logic::{
    parse,
    rules::{optional, DeviceName, Prefix, Rule, ANY, INHERIT},
    timers::{Retries, Timeout, Timers},
};
use rdma::tuning::{host, RuleSlot, MAX_RULES};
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
    Subsystem::new(c"rdma_cmx_rules", item_type, Ok(Rules))
}

#[vtable]
impl GroupOperations for Rules {
    type Child = Editor;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<Editor>, Error>> {
        let item_type = configfs_attrs! {
            container: Group<Editor>,
            data: Editor,
            attributes: [
                device: 0,
                port: 1,
                destination: 2,
                cm_response_timeout: 3,
                max_cm_retries: 4,
                enable: 5,
                pending: 6,
                hits: 7,
                wait_per_try_ms: 8,
                give_up_ms: 9,
            ],
        };
        let slot = RuleSlot::new(name).inspect_err(|&error| {
            if error == ENOSPC {
                support::log!(pr_warn, "there can be {MAX_RULES} rules; remove one first");
            }
        })?;
        let editor = try_pin_init!(Editor {
            slot,
            draft <- new_mutex!(Rule::default()),
        });
        Ok(Group::new(name.try_into()?, item_type, editor))
    }
}

/// One rule's directory. Its files edit a draft, which `enable` puts in force whole.
#[pin_data]
pub(crate) struct Editor {
    slot: RuleSlot,
    #[pin]
    draft: Mutex<Rule>,
}

files! {
    Editor;
    0 => { show: |this| Or(this.draft().device, ANY), store: Editor::set_device }
    1 => { show: |this| Or(this.draft().port, ANY), store: Editor::set_port }
    2 => { show: |this| Or(this.draft().destination, ANY), store: Editor::set_destination }
    3 => { show: |this| Or(this.draft().timeout, INHERIT), store: Editor::set_timeout }
    4 => { show: |this| Or(this.draft().retries, INHERIT), store: Editor::set_retries }
    5 => { show: |this| u8::from(this.slot.in_force().is_some()), store: Editor::set_enabled }
    6 => { show: |this| u8::from(this.is_pending()) }
    7 => { show: |this| this.slot.hits() }
    8 => { show: |this| this.timers().wait_per_try_ms() }
    9 => { show: |this| this.timers().give_up_ms() }
}

impl Editor {
    fn draft(&self) -> Rule {
        *self.draft.lock()
    }

    fn timers(&self) -> Timers {
        self.draft().timers(host())
    }

    fn is_pending(&self) -> bool {
        let draft = self.draft.lock();
        self.slot.in_force().is_some_and(|rule| rule != *draft)
    }

    fn set_device(&self, text: &[u8]) -> Result {
        self.draft.lock().device = self.field("device", text, ANY, DeviceName::parse)?;
        Ok(())
    }

    fn set_port(&self, text: &[u8]) -> Result {
        let parse = |text: &[u8]| parse::narrow(text, 1..=u16::MAX);
        self.draft.lock().port = self.field("port", text, ANY, parse)?;
        Ok(())
    }

    fn set_destination(&self, text: &[u8]) -> Result {
        self.draft.lock().destination = self.field("destination", text, ANY, Prefix::parse)?;
        Ok(())
    }

    fn set_timeout(&self, text: &[u8]) -> Result {
        let timeout = self.field("cm_response_timeout", text, INHERIT, Timeout::parse)?;
        self.draft.lock().timeout = timeout;
        Ok(())
    }

    fn set_retries(&self, text: &[u8]) -> Result {
        self.draft.lock().retries = self.field("max_cm_retries", text, INHERIT, Retries::parse)?;
        Ok(())
    }

    fn set_enabled(&self, text: &[u8]) -> Result {
        let enable = parse::flag(text).map_err(|e| self.refuse("enable", text, e))?;
        // Held throughout, so that of two writers the later draft is the one left in force.
        let draft = self.draft.lock();
        if enable {
            self.slot.enable(*draft)?;
            iwarp::remind(draft.device);
        } else {
            self.slot.disable();
        }
        Ok(())
    }

    /// Parses the text of a file that the word `unset` clears.
    fn field<T, E: Refusal>(
        &self,
        file: &str,
        text: &[u8],
        unset: &str,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<Option<T>> {
        optional(text, unset, parse).map_err(|e| self.refuse(file, text, e))
    }

    fn refuse(&self, file: &str, text: &[u8], why: impl Refusal) -> Error {
        let name = Escaped(self.slot.name().to_bytes());
        why.report(format_args!("rule {name}: {file}"), text)
    }
}

/// Shows a value, or the word that stands for its absence.
struct Or<T>(Option<T>, &'static str);

impl<T: Display> Display for Or<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str(self.1),
        }
    }
}
