// SPDX-License-Identifier: GPL-2.0

//! Keeping the reply to a LUN RESET behind the responses on the initiator's other channels.

use crate::{
    barrier::Stage,
    channel::Channel,
    collections::Queue,
    host::{Host, Target, Wire},
};

impl<H: Host> Channel<H> {
    /// Takes in new barriers. This must come before the poll, which brings what they are about.
    #[inline]
    pub(crate) fn take_barriers(&mut self) {
        let mut new = self.target.barriers();
        while let Some(mut barrier) = new.pop_front() {
            barrier.stage = Stage::Parsing(self.arrivals + u64::from(self.terms.credits));
            self.barriers.push(barrier);
        }
    }

    /// Moves the barriers on. `drained` is whether this round's poll left nothing.
    #[cold]
    pub(crate) fn pass_barriers(&mut self, drained: bool) {
        let (tickets, wire, arrivals) = (&self.tickets, &mut self.wire, self.arrivals);
        self.barriers.extract(|barrier| {
            if matches!(barrier.stage, Stage::Parsing(last) if drained || arrivals >= last) {
                barrier.stage = Stage::Answering(arrivals);
            }
            if let Stage::Answering(last) = barrier.stage {
                let mut unanswered = tickets.iter().flatten();
                if !unanswered.any(|command| command.lun == barrier.lun && command.arrival <= last)
                {
                    barrier.stage = wire.mark().map_or(barrier.stage, Stage::Sending);
                }
            }
            matches!(barrier.stage, Stage::Sending(mark) if wire.has_passed(mark))
                || !H::Target::is_awaited(barrier)
        });
    }
}
