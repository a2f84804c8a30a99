// SPDX-License-Identifier: GPL-2.0

//! What the host's values, and a rule's on top of them, give a connection.

use super::{field, values::Values};
use crate::error::{Kind, Result};
use logic::{
    backoff::Pacing,
    policy::Policy,
    rules::INHERIT,
    timers::Timers,
    transport::{Knob, Transport},
};
use std::fmt::Display;

/// Takes each setting from the first of `layers` that does not inherit it.
pub fn resolve(layers: &[&Values]) -> Result<Policy> {
    let text = |name| {
        let values = layers.iter().filter_map(|values| values.get(name));
        let mut texts = values.map(|value| value.text.as_str());
        texts.find(|&text| text != INHERIT)
    };
    let odd =
        |why: &dyn Display| Kind::Refused.because(format!("the kernel shows odd values: {why}"));

    let pair = [field::TIMEOUT, field::RETRIES].map(|name| text(name).unwrap_or_default());
    let mut transport = Transport::UNSET;
    for knob in Knob::ALL {
        let code = text(knob.name()).map(|text| knob.parse(text.as_bytes()));
        transport.set(knob, code.transpose().map_err(|why| odd(&why))?);
    }
    let pacing = text(field::PACING).unwrap_or_default();
    Ok(Policy {
        timers: Timers::parse(pair.join(" ").as_bytes()).map_err(|why| odd(&why))?,
        transport,
        pacing: Pacing::parse(pacing.as_bytes()).map_err(|why| odd(&why))?,
    })
}
