// SPDX-License-Identifier: GPL-2.0

//! One open file: writes give orders, and reads show the report.

use crate::{bell::Bell, report::Report, sender, server, storm};
use kernel::{
    fs::{File, Kiocb},
    iov::{IovIterDest, IovIterSource},
    miscdevice::{MiscDevice, MiscDeviceRegistration},
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Full, Release},
        Mutex, MutexGuard,
    },
};
use logic::load::Order;
use support::{hold::ModuleHold, text};

const MAX_ORDER: usize = 256;
const MAX_REPORT: usize = 2048;

#[pin_data]
pub(crate) struct Session {
    #[pin]
    report: Mutex<Report>,
    used: AtomicFlag,
    go: AtomicFlag,
    pub(crate) bell: Bell,
    /// Covers a run even if the kernel does not make an open Rust misc device hold its module.
    _module: ModuleHold,
}

impl Session {
    pub(crate) fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock()
    }

    pub(crate) fn enter(&self, phase: &'static str) {
        self.report().phase = Some(phase);
    }

    pub(crate) fn may_go(&self) -> bool {
        self.go.load(Acquire)
    }

    fn obey(&self, order: Order) -> Result {
        match order {
            Order::Go => {
                self.go.store(true, Release);
                self.bell.waker().wake();
                return Ok(());
            }
            Order::Stop => {
                self.bell.cancel();
                return Ok(());
            }
            _ if self.used.xchg(true, Full) => return Err(EALREADY),
            Order::Serve(order) => server::run(self, &order)?,
            Order::Storm(order) => storm::run(self, &order)?,
            Order::Stream(order) => sender::run(self, &order)?,
        }
        self.enter("done");
        Ok(())
    }
}

#[vtable]
impl MiscDevice for Session {
    type Ptr = Pin<KBox<Self>>;

    fn open(_file: &File, _misc: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        let session = try_pin_init!(Self {
            report <- new_mutex!(Report::default()),
            used: AtomicFlag::new(false),
            go: AtomicFlag::new(false),
            bell: Bell::new()?,
            _module: ModuleHold::new(kernel::module::this_module::<crate::LocalModule>())?,
        });
        KBox::try_pin_init(session, GFP_KERNEL)
    }

    fn read_iter(mut kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterDest<'_>) -> Result<usize> {
        let mut page = KVec::from_elem(0, MAX_REPORT, GFP_KERNEL)?;
        let len = text::render(&mut page, |out| kiocb.file().report().show(out))?;
        page.truncate(len);
        iov.simple_read_from_buffer(kiocb.ki_pos_mut(), &page)
    }

    fn write_iter(kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterSource<'_>) -> Result<usize> {
        let mut buffer = [0; MAX_ORDER];
        let text = buffer.get_mut(..iov.len()).ok_or(E2BIG)?;
        if iov.copy_from_iter(text) != text.len() {
            return Err(EFAULT);
        }
        let order = Order::parse(text).map_err(|error| {
            support::log_limited!(pr_warn, "order refused: {error}");
            EINVAL
        })?;
        kiocb.file().obey(order)?;
        Ok(text.len())
    }
}
