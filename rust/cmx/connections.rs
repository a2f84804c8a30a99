// SPDX-License-Identifier: GPL-2.0

//! `/dev/rdma_cmx`: a write asks about a connection or ends it, and a read gives the answer.

use core::fmt::{self, Write};
use hooks::live::ShortDreqs;
use kernel::{
    fs::{File, Kiocb},
    iov::{IovIterDest, IovIterSource},
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    new_mutex,
    prelude::*,
    sync::Mutex,
};
use logic::{parse, record::Side, settings::SettingSet};
use rdma::live::{ConnectionDetails, ConnectionKey, LiveConnections};
use support::{global::Global, hold::FileOwner, text};

const MAX_REQUEST: usize = 64;
/// A rule's name may have 255 bytes, and each may need an escape of four.
const MAX_ANSWER: usize = 2048;

pub(crate) static OWNER: FileOwner = FileOwner::new();

/// Set before the device is registered.
static CONNECTIONS: Global<Option<LiveConnections>> = Global::new(|| None);

/// Keeps the device registered.
pub(crate) type Registration = Pin<KBox<MiscDeviceRegistration<OpenFile>>>;

/// The rest of the module works without the device, so a failure is only logged.
pub(crate) fn register() -> Option<Registration> {
    let registered = LiveConnections::new().and_then(|connections| {
        *CONNECTIONS.lock() = Some(connections);
        let device = MiscDeviceRegistration::register(MiscDeviceOptions {
            name: kernel::c_str!("rdma_cmx"),
        });
        KBox::try_pin_init(device, GFP_KERNEL)
    });
    let report = |error: &Error| match *error {
        EOPNOTSUPP => pr_warn!("no /dev/rdma_cmx: struct rdma_id_private has an unknown layout\n"),
        error => support::log!(pr_warn, "no /dev/rdma_cmx: {error:?}"),
    };
    registered.inspect_err(report).ok()
}

/// Splits `VERB DEVICE ID QPN SIDE` into the verb and the rest.
fn parse_request(text: &[u8]) -> Option<(&[u8], ConnectionKey)> {
    let mut words = (text.split(u8::is_ascii_whitespace)).filter(|word| !word.is_empty());
    let verb = words.next()?;
    let mut number = || parse::narrow(words.next()?, 0..=u32::MAX).ok();
    let (device, id, qpn) = (number()?, number()?, number()?);
    let side = words.next()?;
    let mut sides = Side::ALL.iter().copied();
    let side = sides.find(|one| one.word().to_bytes().eq_ignore_ascii_case(side))?;
    let key = ConnectionKey {
        device,
        id,
        qpn,
        side,
    };
    words.next().is_none().then_some((verb, key))
}

fn show(details: &ConnectionDetails, out: &mut impl Write) -> fmt::Result {
    write!(out, "side={}", details.side)?;
    if let Some(state) = details.state {
        write!(out, " state={state}")?;
    }
    if let Some(netns) = details.netns {
        write!(out, " netns={netns}")?;
    }
    if let Some(owner) = &details.pd_owner {
        write!(out, " pd_owner={}", text::Word(owner.as_bytes()))?;
    }
    if !details.can_query_qp {
        write!(out, " can_query_qp=0")?;
    }
    if let Some(mtu) = details.path_mtu {
        write!(out, " path_mtu={mtu}")?;
    }
    for setting in SettingSet::QUEUE_PAIR.iter() {
        for (prefix, policy) in [("", &details.actual), ("wanted_", &details.wanted)] {
            if let Some(value) = policy.get(setting) {
                write!(out, " {prefix}{}={value}", setting.name())?;
            }
        }
    }
    if let Some(rule) = &details.rule {
        write!(out, " rule={rule}")?;
    }
    writeln!(out)
}

#[pin_data]
pub(crate) struct OpenFile {
    connections: LiveConnections,
    /// What has not been read of the answer to the latest request.
    #[pin]
    answer: Mutex<KVec<u8>>,
    /// Armed by the first disconnect, so that the kernel's text is patched once for many.
    #[pin]
    dreqs: Mutex<Option<ShortDreqs>>,
}

impl OpenFile {
    fn describe(&self, key: ConnectionKey) -> Result {
        let details = self.connections.describe(key)?;
        let mut answer = KVec::from_elem(0, MAX_ANSWER, GFP_KERNEL)?;
        let len = text::render(&mut answer, |out| show(&details, out))?;
        answer.truncate(len);
        *self.answer.lock() = answer;
        Ok(())
    }

    fn disconnect(&self, key: ConnectionKey) -> Result {
        self.connections.disconnect(key, &mut self.dreqs.lock())
    }
}

#[vtable]
impl MiscDevice for OpenFile {
    type Ptr = Pin<KBox<Self>>;

    fn open(file: &File, _misc: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        OWNER.adopt(file, kernel::module::this_module::<crate::LocalModule>())?;
        let connections = CONNECTIONS.lock().ok_or(ENODEV)?;
        let file = try_pin_init!(Self {
            connections,
            answer <- new_mutex!(KVec::new()),
            dreqs <- new_mutex!(None),
        });
        KBox::try_pin_init(file, GFP_KERNEL)
    }

    fn read_iter(kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterDest<'_>) -> Result<usize> {
        let file = kiocb.file();
        let mut answer = file.answer.lock();
        let copied = iov.simple_read_from_buffer(&mut 0, &answer)?;
        let left = answer.len() - copied;
        answer.copy_within(copied.., 0);
        answer.truncate(left);
        Ok(copied)
    }

    fn write_iter(kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterSource<'_>) -> Result<usize> {
        let file = kiocb.file();
        file.answer.lock().clear();
        let mut buffer = [0; MAX_REQUEST];
        let text = buffer.get_mut(..iov.len()).ok_or(E2BIG)?;
        if iov.copy_from_iter(text) != text.len() {
            return Err(EFAULT);
        }
        match parse_request(text) {
            Some((verb, key)) if parse::is_word(verb, "show") => file.describe(key)?,
            Some((verb, key)) if parse::is_word(verb, "follow") => file.connections.follow(key)?,
            Some((verb, key)) if parse::is_word(verb, "disconnect") => file.disconnect(key)?,
            _ => {
                support::log_limited!(
                    pr_warn,
                    "refused \"{}\": expected show, follow or disconnect, then DEVICE ID QPN SIDE",
                    text::Escaped(text.trim_ascii())
                );
                return Err(EINVAL);
            }
        }
        Ok(text.len())
    }
}
