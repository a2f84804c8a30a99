// SPDX-License-Identifier: GPL-2.0

//! `/sys/module/srpt_rs/backstores/`: a directory for each backstore that a logical unit leads to.
//!
//! Only the operator's links make and remove them, so they outlast sessions and no peer adds one.

use crate::{
    backstore::BackstoreRef,
    latency::{Bounds, Histogram, IoKind},
};
use kernel::{prelude::*, sync::Arc};
use lio::{BackstoreId, Link, LinkId};
use support::{
    files,
    global::Global,
    sysfs::{Directory, File},
    text::{Text, Word},
};

/// Holds any name of a directory.
type Name = Text<256>;

struct Export {
    path: [Name; 2],
    backstore: BackstoreRef,
}

impl Export {
    fn latency(&self, kind: IoKind) -> &Histogram {
        self.backstore.latencies.of(kind)
    }
}

static FILES: &[File<Export>] = files! {
    name: |e| format_args!("{}/{}", Word(e.path[0].as_bytes()), Word(e.path[1].as_bytes())),
    latency_bounds_us: |_e| Bounds,
    read_latency: |e| e.latency(IoKind::Read),
    write_latency: |e| e.latency(IoKind::Write),
    other_latency: |e| e.latency(IoKind::Other),
    read_time_us: |e| e.latency(IoKind::Read).sum_us(),
    write_time_us: |e| e.latency(IoKind::Write).sum_us(),
    other_time_us: |e| e.latency(IoKind::Other).sum_us(),
};

struct Linked {
    id: LinkId,
    backstore: BackstoreId,
    /// Shared by the backstore's links.
    directory: Arc<Directory>,
}

struct Exports {
    links: KVVec<Linked>,
    parent: Directory,
}

static EXPORTS: Global<Option<Exports>> = Global::new(|| None);

pub(crate) fn start(module: &'static ThisModule) -> Result {
    let parent = Directory::new(module, c"backstores", Arc::new((), GFP_KERNEL)?, &[])?;
    let links = KVVec::new();
    *EXPORTS.lock() = Some(Exports { links, parent });
    Ok(())
}

pub(crate) fn stop() {
    *EXPORTS.lock() = None;
}

pub(crate) fn add(link: &Link<'_>) -> Result {
    let mut exports = EXPORTS.lock();
    let Exports { links, parent } = (*exports).as_mut().ok_or(ESHUTDOWN)?;
    let directory = match links.iter().find(|other| other.backstore == link.backstore) {
        Some(other) => other.directory.clone(),
        None => {
            let export = Export {
                path: link.path.map(|name| Name::from_bytes(name.to_bytes())),
                backstore: BackstoreRef::new(link.backstore)?,
            };
            // A channel may have kept the counts of a removed backstore that had the same id.
            export.backstore.latencies.clear();
            let name = Text::<12>::new(link.index);
            let export = Arc::new(export, GFP_KERNEL)?;
            Arc::new(parent.child(name.as_c_str(), export, FILES)?, GFP_KERNEL)?
        }
    };
    let linked = Linked {
        id: link.id,
        backstore: link.backstore,
        directory,
    };
    Ok(links.push(linked, GFP_KERNEL)?)
}

pub(crate) fn remove(id: LinkId) {
    if let Some(exports) = &mut *EXPORTS.lock() {
        exports.links.retain(|linked| linked.id != id);
    }
}
