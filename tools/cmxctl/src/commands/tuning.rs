// SPDX-License-Identifier: GPL-2.0

//! The options that `cmxctl set` and `cmxctl rule set` share.

use crate::{
    settings::{
        self,
        field::{self, Checked},
        timers, Values,
    },
    units::{self, counted, human, human_ms},
};
use logic::{rules::INHERIT, timers::Timers, transport::Knob};
use std::time::Duration;

const CONNECTING: &str = "Connecting and disconnecting (not on iWARP)";
const TRANSPORT: &str = "Once connected (on iWARP only the class), or \"inherit\"";

#[derive(clap::Args)]
pub struct Tuning<const IN_RULE: bool> {
    /// Pick the timeout and the retries so that a connect to a silent peer fails after this long
    #[arg(long, value_name = "DURATION", help_heading = CONNECTING)]
    #[arg(value_parser = |text: &str| GiveUp::parse(IN_RULE, text))]
    #[arg(conflicts_with_all = ["timeout", "timeout_code", "retries"])]
    give_up_after: Option<GiveUp>,
    /// Wait for a reply: a duration, rounded up to what the wire holds
    #[arg(long, value_name = "DURATION", help_heading = CONNECTING)]
    #[arg(value_parser = inheritable(IN_RULE, field::timeout_option))]
    timeout: Option<String>,
    /// The same as the wire's code, 0..31, which stands for 2^(CODE - 8) ms
    #[arg(long, value_name = "CODE", help_heading = CONNECTING, conflicts_with = "timeout")]
    #[arg(value_parser = inheritable(IN_RULE, field::timeout_code))]
    timeout_code: Option<String>,
    /// Resends of an unanswered message, 0..15
    #[arg(long, value_name = "N", help_heading = CONNECTING)]
    #[arg(value_parser = inheritable(IN_RULE, field::retries))]
    retries: Option<String>,
    /// With auto, resends are timed from each peer's round trip
    #[arg(long, value_name = "auto|off", help_heading = CONNECTING)]
    #[arg(value_parser = inheritable(IN_RULE, field::pacing))]
    pacing: Option<String>,

    /// Wait for an acknowledgement: a duration, rounded to what the wire holds
    #[arg(long, value_name = "DURATION", help_heading = TRANSPORT)]
    #[arg(value_parser = |text: &str| field::duration_option(Knob::AckTimeout, "--ack-timeout", text))]
    ack_timeout: Option<String>,
    /// The same as the wire's code, 1..31, which stands for 4.096 us * 2^CODE
    #[arg(long, value_name = "CODE", help_heading = TRANSPORT, conflicts_with = "ack_timeout")]
    #[arg(value_parser = |text: &str| field::code(Knob::AckTimeout, text))]
    ack_timeout_code: Option<String>,
    /// Resends of an unacknowledged packet, 0..6
    #[arg(long, value_name = "N", help_heading = TRANSPORT, value_parser = field::retry_count)]
    retry_count: Option<String>,
    /// Resends to a peer that has no receive buffer, 0..6
    #[arg(long, value_name = "N", help_heading = TRANSPORT, value_parser = field::rnr_retry)]
    rnr_retry: Option<String>,
    /// The pause that we ask of a peer when we have no receive buffer, 10us..655ms
    #[arg(long, value_name = "DURATION", help_heading = TRANSPORT)]
    #[arg(value_parser = |text: &str| field::duration_option(Knob::MinRnrTimer, "--min-rnr-timer", text))]
    min_rnr_timer: Option<String>,
    /// The same as the wire's code, 0..31
    #[arg(long, value_name = "CODE", help_heading = TRANSPORT, conflicts_with = "min_rnr_timer")]
    #[arg(value_parser = |text: &str| field::code(Knob::MinRnrTimer, text))]
    min_rnr_timer_code: Option<String>,
    /// The traffic class as a type-of-service byte, 0..255
    #[arg(long, value_name = "N", help_heading = TRANSPORT, value_parser = field::tos)]
    tos: Option<String>,
    /// The same as a DSCP: 0..63, or a name such as CS3, AF31 or EF
    #[arg(long, value_name = "N", help_heading = TRANSPORT, conflicts_with = "tos")]
    #[arg(value_parser = field::dscp)]
    dscp: Option<String>,
}

/// The host has nothing to inherit the CM's settings from.
fn inheritable(in_rule: bool, check: fn(&str) -> Checked) -> impl Fn(&str) -> Checked + Clone {
    move |text| match in_rule {
        true => field::or_keyword(text, INHERIT, check),
        false => check(text),
    }
}

#[derive(Clone, Copy)]
enum GiveUp {
    Inherit,
    After(Duration, Timers),
}

impl GiveUp {
    fn parse(in_rule: bool, text: &str) -> Result<Self, String> {
        if in_rule && text.trim().eq_ignore_ascii_case(INHERIT) {
            return Ok(Self::Inherit);
        }
        let wanted = units::duration(text)?;
        Ok(Self::After(wanted, timers::timers_for(wanted)?))
    }
}

impl<const IN_RULE: bool> Tuning<IN_RULE> {
    /// Says what `--give-up-after` has picked, if anything.
    pub fn choice(&self) -> String {
        let Some(GiveUp::After(wanted, timers)) = self.give_up_after else {
            return String::new();
        };
        format!(
            "To give up after {}, chose --timeout-code {} --retries {}: {} of {}, {} in all.\n\n",
            human(wanted),
            timers.timeout,
            timers.retries,
            counted(timers.tries(), "try", "tries"),
            human_ms(timers.wait_per_try_ms()),
            human_ms(timers.give_up_ms()),
        )
    }

    pub fn values(self) -> Values {
        let [timeout, retries] = match self.give_up_after {
            Some(GiveUp::After(_, Timers { timeout, retries })) => {
                [timeout.to_string(), retries.to_string()].map(Some)
            }
            Some(GiveUp::Inherit) => [Some(INHERIT.into()), Some(INHERIT.into())],
            None => [self.timeout.or(self.timeout_code), self.retries],
        };
        let min_rnr_timer = self.min_rnr_timer.or(self.min_rnr_timer_code);
        settings::given([
            (field::TIMEOUT, timeout),
            (field::RETRIES, retries),
            (field::PACING, self.pacing),
            (
                field::ACK_TIMEOUT,
                self.ack_timeout.or(self.ack_timeout_code),
            ),
            (field::RETRY_COUNT, self.retry_count),
            (field::RNR_RETRY, self.rnr_retry),
            (field::MIN_RNR_TIMER, min_rnr_timer),
            (field::TOS, self.tos.or(self.dscp)),
        ])
    }
}
