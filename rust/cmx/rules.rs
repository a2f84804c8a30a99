// SPDX-License-Identifier: GPL-2.0

//! The rules: `/sys/kernel/config/rdma_cmx_rules/NAME/`.

use crate::{
    adapters::{self, Meant},
    files::{files, Or, Refusal},
    iwarp,
};
use hooks::{host, RuleSlot};
use kernel::{
    configfs::{Group, GroupOperations, Subsystem},
    configfs_attrs, new_mutex,
    prelude::*,
    str::CString,
    sync::Mutex,
};
use logic::{
    backoff::Pacing,
    limits::MAX_RULES,
    parse,
    policy::Policy,
    rules::{self, optional, DeviceName, Rule, ANY, INHERIT},
    timers::{Retries, Timeout},
    transport::Knob,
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
                ack_timeout: 10,
                retry_count: 11,
                rnr_retry: 12,
                min_rnr_timer: 13,
                tos: 14,
                ack_timeout_us: 15,
                dead_link_ms: 16,
                min_rnr_timer_us: 17,
                pacing: 18,
                adapter: 19,
            ],
        };
        let slot = RuleSlot::new(name).inspect_err(|&error| {
            if error == ENOSPC {
                support::log!(pr_warn, "there can be {MAX_RULES} rules; remove one first");
            }
        })?;
        let (own_name, draft) = (CString::try_from(name)?, Rule::default());
        let editor = try_pin_init!(Editor {
            name: own_name,
            state <- new_mutex!(State { draft, slot }),
        });
        Ok(Group::new(name.try_into()?, item_type, editor))
    }
}

/// One rule's directory. Its files edit a draft, which `enable` puts in force whole.
#[pin_data]
pub(crate) struct Editor {
    name: CString,
    #[pin]
    state: Mutex<State>,
}

struct State {
    draft: Rule,
    slot: RuleSlot,
}

impl State {
    fn is_pending(&self) -> bool {
        self.slot.in_force().is_some_and(|rule| *rule != self.draft)
    }

    fn adapters(&self) -> Meant {
        let name = self.draft.device;
        let pinned = name.and_then(|name| self.slot.adapter(&name));
        let pinned = pinned.filter(adapters::is_present);
        Meant { name, pinned }
    }

    fn enable(&mut self) -> Result {
        let meant = self.adapters();
        self.slot.enable(&self.draft, meant.pinned)?;
        if meant.name.is_some() {
            rdma::each_device(adapters::pin);
        }
        if self.draft.timeout.is_some() || self.draft.retries.is_some() {
            iwarp::remind(meant);
        }
        Ok(())
    }
}

files! {
    Editor;
    0 => { show: |this| Or(this.draft().device, ANY), store: Editor::set_device }
    1 => { show: |this| Or(this.draft().ports, ANY), store: Editor::set_ports }
    2 => { show: |this| Or(this.draft().destinations, ANY), store: Editor::set_destinations }
    3 => { show: |this| Or(this.draft().timeout, INHERIT), store: Editor::set_timeout }
    4 => { show: |this| Or(this.draft().retries, INHERIT), store: Editor::set_retries }
    5 => {
        show: |this| u8::from(this.state.lock().slot.in_force().is_some()),
        store: Editor::set_enabled,
    }
    6 => { show: |this| u8::from(this.state.lock().is_pending()) }
    7 => { show: |this| this.state.lock().slot.hits() }
    8 => { show: |this| this.policy().timers.wait_per_try_ms() }
    9 => { show: |this| this.policy().timers.give_up_ms() }
    10 => {
        show: |this| this.knob(Knob::AckTimeout),
        store: |this, text| this.set_knob(Knob::AckTimeout, text),
    }
    11 => {
        show: |this| this.knob(Knob::RetryCount),
        store: |this, text| this.set_knob(Knob::RetryCount, text),
    }
    12 => {
        show: |this| this.knob(Knob::RnrRetry),
        store: |this, text| this.set_knob(Knob::RnrRetry, text),
    }
    13 => {
        show: |this| this.knob(Knob::MinRnrTimer),
        store: |this, text| this.set_knob(Knob::MinRnrTimer, text),
    }
    14 => {
        show: |this| this.knob(Knob::Tos),
        store: |this, text| this.set_knob(Knob::Tos, text),
    }
    15 => { show: |this| this.policy().transport.ack_timeout_us() }
    16 => { show: |this| this.policy().transport.dead_link_ms() }
    17 => { show: |this| this.policy().transport.min_rnr_timer_us() }
    18 => { show: |this| Or(this.draft().pacing, INHERIT), store: Editor::set_pacing }
    19 => { show: |this| this.state.lock().adapters() }
}

impl Editor {
    fn draft(&self) -> Rule {
        self.state.lock().draft
    }

    fn policy(&self) -> Policy {
        self.draft().policy(host())
    }

    fn knob(&self, knob: Knob) -> Or<u8> {
        Or(self.draft().transport.get(knob), INHERIT)
    }

    fn set_device(&self, text: &[u8]) -> Result {
        self.state.lock().draft.device = self.field("device", text, ANY, DeviceName::parse)?;
        Ok(())
    }

    fn set_ports(&self, text: &[u8]) -> Result {
        self.state.lock().draft.ports = self.field("port", text, ANY, rules::ports)?;
        Ok(())
    }

    fn set_destinations(&self, text: &[u8]) -> Result {
        let destinations = self.field("destination", text, ANY, rules::destinations)?;
        self.state.lock().draft.destinations = destinations;
        Ok(())
    }

    fn set_timeout(&self, text: &[u8]) -> Result {
        let timeout = self.field("cm_response_timeout", text, INHERIT, Timeout::parse)?;
        self.state.lock().draft.timeout = timeout;
        Ok(())
    }

    fn set_retries(&self, text: &[u8]) -> Result {
        let retries = self.field("max_cm_retries", text, INHERIT, Retries::parse)?;
        self.state.lock().draft.retries = retries;
        Ok(())
    }

    fn set_knob(&self, knob: Knob, text: &[u8]) -> Result {
        let value = self.field(knob.name(), text, INHERIT, |text| knob.parse(text))?;
        self.state.lock().draft.transport.set(knob, value);
        Ok(())
    }

    fn set_pacing(&self, text: &[u8]) -> Result {
        self.state.lock().draft.pacing = self.field("pacing", text, INHERIT, Pacing::parse)?;
        Ok(())
    }

    fn set_enabled(&self, text: &[u8]) -> Result {
        let enable = parse::flag(text).map_err(|e| self.refuse("enable", text, e))?;
        let mut state = self.state.lock();
        if enable {
            return state.enable();
        }
        state.slot.disable();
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
        let name = Escaped(self.name.to_bytes());
        why.report(format_args!("rule {name}: {file}"), text)
    }
}
