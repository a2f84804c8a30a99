// SPDX-License-Identifier: GPL-2.0

//! The SRP targets in LIO's configfs tree: reads them, removes them and builds them again.
//!
//! rtslib cannot do this for us. It knows neither targets that are named by their port's GUID nor
//! more than one portal group.

use crate::{
    error::{Error, Result},
    sysfs::{self, Sysfs},
};
use serde::{Deserialize, Serialize};
use srp::names::Form;
use std::{
    collections::BTreeSet,
    fs,
    os::unix,
    path::{Path, PathBuf},
};

/// Files below an object's directory with their contents, in the order in which to write them.
pub type Attributes = Vec<(String, String)>;

/// A symbolic link's name, and where it points.
pub type Link = (String, PathBuf);

#[derive(Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    pub attributes: Attributes,
    pub groups: Vec<PortalGroup>,
}

#[derive(Serialize, Deserialize)]
pub struct PortalGroup {
    pub name: String,
    pub enabled: bool,
    pub attributes: Attributes,
    pub luns: Vec<Lun>,
    pub acls: Vec<Acl>,
}

#[derive(Serialize, Deserialize)]
pub struct Acl {
    pub name: String,
    /// The address that `srpt_rs` takes in place of the name, or nothing.
    pub tag: String,
    #[serde(skip)]
    pub logged_in: bool,
    pub luns: Vec<Lun>,
}

/// A portal group's LUN, which links to a backstore, or an ACL's, which links to the former.
#[derive(Default, Serialize, Deserialize)]
pub struct Lun {
    pub name: String,
    pub link: Option<Link>,
    pub attributes: Attributes,
    /// Whether SRP initiators have registered reservation keys with the backstore.
    pub registered: bool,
    /// The registrations that LIO keeps on disk (APTPL), in the form in which it takes them back.
    pub persistent: Vec<String>,
}

pub const ALUA_GROUP: &str = "alua_tg_pt_gp";
const RTPI: &str = "rtpi";
const TAG: &str = "tag";
pub const WRITE_PROTECT: &str = "write_protect";

impl Target {
    /// Returns the low half of the port's GID, which both forms of its name hold.
    pub fn port(&self) -> String {
        let digits: Vec<_> = self.name.chars().filter(|&c| c != ':').collect();
        digits[digits.len().saturating_sub(16)..].iter().collect()
    }

    pub fn form(&self) -> Form {
        if self.name.contains(':') {
            Form::Guid
        } else {
            Form::Gid
        }
    }
}

impl Acl {
    /// Returns what `srpt_rs` makes of it under a target of `form`, unless it would refuse it.
    pub fn meaning(&self, form: Form) -> Option<srp::acl::Acl<'_>> {
        srp::acl::Acl::new(self.name.as_bytes(), self.tag.as_bytes(), form)
    }
}

impl Lun {
    pub fn is_write_protected(&self) -> bool {
        (self.attributes.iter()).any(|(name, text)| name == WRITE_PROTECT && text == "1")
    }
}

/// Names each backstore whose reservations could be lost by removing `targets` and building them.
pub fn reservations_at_stake(targets: &[Target]) -> BTreeSet<String> {
    let luns = (targets.iter().flat_map(|target| &target.groups)).flat_map(|group| &group.luns);
    let at_stake = luns.filter(|lun| lun.registered).filter_map(|lun| {
        let backstore = lun.link.as_ref()?.1.file_name()?.to_string_lossy();
        let unless = match lun.persistent.is_empty() {
            true => "",
            false => " if another fabric exports it too",
        };
        Some(format!(
            "SRP initiators would lose their reservations of backstore {backstore}{unless}"
        ))
    });
    at_stake.collect()
}

/// Reads each directory in `dir` but those that configfs made itself.
fn children<T>(dir: &Path, read: impl Fn(&Path, String) -> Result<T>) -> Result<Vec<T>> {
    let built_in = [
        "attrib",
        "auth",
        "discovery_auth",
        "fabric_statistics",
        "param",
    ];
    let made = |name: &String| dir.join(name).is_dir() && !built_in.contains(&name.as_str());
    let names = sysfs::list(dir)?.into_iter().filter(made);
    names.map(|name| read(&dir.join(&name), name)).collect()
}

/// Reads those of `names` that this kernel has.
fn attributes(dir: &Path, names: impl IntoIterator<Item: Into<String>>) -> Result<Attributes> {
    let names = names.into_iter().map(Into::into);
    let names = names.filter(|name: &String| dir.join(name).exists());
    (names.map(|name| sysfs::read(&dir.join(&name)).map(|text| (name, text)))).collect()
}

/// Reads every SRP target.
pub fn read(sysfs: &Sysfs) -> Result<Vec<Target>> {
    children(&sysfs.fabric(), |dir, name| {
        Ok(Target {
            name,
            attributes: attributes(dir, ["param/cmd_completion_affinity"])?,
            groups: children(dir, |dir, name| read_group(sysfs, dir, name))?,
        })
    })
}

fn read_group(sysfs: &Sysfs, dir: &Path, name: String) -> Result<PortalGroup> {
    let enabled = sysfs::read(&dir.join("enable"))? == "1";
    let names = sysfs::list(&dir.join("attrib"))?.into_iter();
    let mut attributes = attributes(dir, names.map(|name| format!("attrib/{name}")))?;
    // Initiators know a path by its relative target port identifier, which enabling assigns.
    let rtpi = self::attributes(dir, [RTPI])?.pop();
    attributes.extend(rtpi.filter(|(_, rtpi)| enabled || is_hand_set_rtpi(sysfs, rtpi)));
    Ok(PortalGroup {
        name,
        enabled,
        attributes,
        luns: children(&dir.join("lun"), |dir, name| read_lun(sysfs, dir, name))?,
        acls: children(&dir.join("acls"), read_acl)?,
    })
}

/// Whether the `rtpi` of a disabled group must have been set by hand.
///
/// LIO does not tell that from one that an earlier enabling has left. It hands out the lowest free
/// number, so one that is written back could clash with another group's, and block the enabling.
fn is_hand_set_rtpi(sysfs: &Sysfs, rtpi: &str) -> bool {
    let below = |dir: PathBuf| {
        let names = sysfs::list(&dir).unwrap_or_default();
        names.into_iter().map(move |name| dir.join(name))
    };
    let groups = below(sysfs.lio()).flat_map(below).flat_map(below);
    let groups = groups.filter(|dir| dir.join(RTPI).exists()).count();
    let digits = rtpi.trim_start_matches("0x");
    usize::from_str_radix(digits, 16).is_ok_and(|number| number > groups)
}

fn read_acl(dir: &Path, name: String) -> Result<Acl> {
    let luns = children(dir, |dir, name| {
        let mut lun = read_link(dir, name)?;
        if lun.link.is_some() {
            lun.attributes = attributes(dir, [WRITE_PROTECT])?;
        }
        Ok(lun)
    })?;
    // ib_srpt shows no sessions, but LIO lets this be read only during one.
    let attached = "statistics/scsi_att_intr_port/port_ident";
    let logged_in = (luns.iter()).any(|lun| fs::read(dir.join(&lun.name).join(attached)).is_ok());
    let tag = attributes(dir, [TAG])?.pop().unwrap_or_default().1;
    Ok(Acl {
        name,
        tag,
        logged_in,
        luns,
    })
}

fn read_link(dir: &Path, name: String) -> Result<Lun> {
    let mut lun = Lun {
        name,
        ..Lun::default()
    };
    for name in sysfs::list(dir)? {
        let path = dir.join(&name);
        if path.is_symlink() {
            let to = fs::canonicalize(&path).map_err(|error| Error::io("read", &path, &error))?;
            lun.link = Some((name, to));
        }
    }
    Ok(lun)
}

fn read_lun(sysfs: &Sysfs, dir: &Path, name: String) -> Result<Lun> {
    let mut lun = read_link(dir, name)?;
    let Some((_, backstore)) = &lun.link else {
        return Ok(lun);
    };
    let state = ["offline", "status", "write_md"].map(|name| format!("alua_tg_pt_{name}"));
    lun.attributes = vec![(ALUA_GROUP.into(), read_attribute(dir, ALUA_GROUP)?)];
    lun.attributes.extend(attributes(dir, state)?);

    let shows = |file, text| sysfs::read(&backstore.join(file)).is_ok_and(|all| all.contains(text));
    lun.registered = shows("pr/res_pr_registered_i_pts", "srpt Node:");
    if lun.registered && shows("pr/res_aptpl_active", "Activated") {
        lun.persistent = read_persistent(sysfs, backstore)?;
    }
    Ok(lun)
}

/// Reads a file in the form in which it is written.
fn read_attribute(dir: &Path, name: &str) -> Result<String> {
    let text = sysfs::read(&dir.join(name))?;
    if name != ALUA_GROUP {
        return Ok(text);
    }
    let alias = (text.lines()).find_map(|line| line.strip_prefix("TG Port Alias: "));
    Ok(alias.unwrap_or("NULL").into())
}

fn read_persistent(sysfs: &Sysfs, backstore: &Path) -> Result<Vec<String>> {
    let root = sysfs::read(&sysfs.lio().join("dbroot"))?;
    let serial = sysfs::read(&backstore.join("wwn/vpd_unit_serial"))?;
    let serial = serial.split_once(": ").unwrap_or_default().1;
    let text = sysfs::read(&Path::new(&root).join(format!("pr/aptpl_{serial}")))?;
    let records = text.split("PR_REG_START:").skip(1).map(|record| {
        let fields = record.lines().filter(|line| line.contains('='));
        fields.collect::<Vec<_>>().join(",")
    });
    Ok(records.collect())
}

/// Removes every SRP target. The backstores and the other fabrics are left alone.
pub fn clear(sysfs: &Sysfs) -> Result {
    read(sysfs)?
        .iter()
        .try_for_each(|target| remove(sysfs, target))
}

pub fn remove(sysfs: &Sysfs, target: &Target) -> Result {
    let dir = sysfs.fabric().join(&target.name);
    // Sessions end first: an initiator waits for a target that is gone, but not for a LUN.
    for group in &target.groups {
        sysfs::write(&dir.join(&group.name).join("enable"), "0")?;
    }
    for group in &target.groups {
        let dir = dir.join(&group.name);
        for acl in &group.acls {
            let dir = dir.join("acls").join(&acl.name);
            acl.luns.iter().try_for_each(|lun| remove_lun(&dir, lun))?;
            sysfs::remove_dir(&dir)?;
        }
        (group.luns.iter()).try_for_each(|lun| remove_lun(&dir.join("lun"), lun))?;
        sysfs::remove_dir(&dir)?;
    }
    sysfs::remove_dir(&dir)
}

fn remove_lun(parent: &Path, lun: &Lun) -> Result {
    let dir = parent.join(&lun.name);
    if let Some((name, _)) = &lun.link {
        let path = dir.join(name);
        fs::remove_file(&path).map_err(|error| Error::io("remove", &path, &error))?;
    }
    sysfs::remove_dir(&dir)
}

/// Builds whatever is missing of `targets`. One that fails stays disabled, and stops no other.
pub fn build(sysfs: &Sysfs, targets: &[Target]) -> Result {
    let (mut enable_files, mut result) = (Vec::new(), Ok(()));
    for target in targets {
        result = result.and(build_disabled(sysfs, target).map(|files| enable_files.extend(files)));
    }
    // Last, because in ib_srpt enabling one group enables the whole port.
    let enabled = enable_files.iter().map(|file| sysfs::write(file, "1"));
    enabled.fold(result, Result::and)
}

/// Builds `target` without enabling it, and returns the `enable` files to write.
fn build_disabled(sysfs: &Sysfs, target: &Target) -> Result<Vec<PathBuf>> {
    let mut enable_files = Vec::new();
    let dir = ensure_dir(&ensure_dir(&sysfs.lio(), "srpt")?, &target.name)?;
    write_attributes(&dir, &target.attributes)?;
    for group in &target.groups {
        let dir = ensure_dir(&dir, &group.name)?;
        write_attributes(&dir, &group.attributes)?;
        (group.luns.iter()).try_for_each(|lun| build_lun(&dir.join("lun"), lun))?;
        for acl in &group.acls {
            let dir = ensure_dir(&dir.join("acls"), &acl.name)?;
            // ib_srpt has no tags.
            if !acl.tag.is_empty() && dir.join(TAG).exists() {
                sysfs::write(&dir.join(TAG), &acl.tag)?;
            }
            acl.luns.iter().try_for_each(|lun| build_lun(&dir, lun))?;
        }
        enable_files.extend(group.enabled.then(|| dir.join("enable")));
    }
    Ok(enable_files)
}

fn build_lun(parent: &Path, lun: &Lun) -> Result {
    let dir = ensure_dir(parent, &lun.name)?;
    let Some((name, to)) = &lun.link else {
        return Ok(());
    };
    let path = dir.join(name);
    if !path.exists() {
        for record in &lun.persistent {
            // LIO takes these only while no LUN exports the backstore.
            let _ = sysfs::write(&to.join("pr/res_aptpl_metadata"), record);
        }
        unix::fs::symlink(to, &path).map_err(|error| Error::io("create", &path, &error))?;
    }
    write_attributes(&dir, &lun.attributes)
}

fn ensure_dir(parent: &Path, name: &str) -> Result<PathBuf> {
    let dir = parent.join(name);
    if !dir.exists() {
        sysfs::make_dir(&dir)?;
    }
    Ok(dir)
}

fn write_attributes(dir: &Path, attributes: &Attributes) -> Result {
    for (name, text) in attributes {
        if read_attribute(dir, name)? != *text {
            sysfs::write(&dir.join(name), text)?;
        }
    }
    Ok(())
}
