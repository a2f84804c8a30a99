// SPDX-License-Identifier: GPL-2.0

//! The SRP targets that `targetcli saveconfig` has saved.

use super::{
    lio::{self, Acl, Lun, PortalGroup, Target},
    ports,
};
use crate::{
    error::{Error, Kind, Result},
    output::cell,
    settings::names::SRPT_RS,
    sysfs::{self, Sysfs},
};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    slice,
};

/// The file's path on Debian, and on other distributions.
const FILES: [&str; 2] = [
    "/etc/rtslib-fb-target/saveconfig.json",
    "/etc/target/saveconfig.json",
];

/// Reads the saved SRP targets. A LUN whose backstore does not exist now has no link.
pub fn read(sysfs: &Sysfs) -> Result<Vec<Target>> {
    let Some(path) = FILES.iter().map(Path::new).find(|path| path.exists()) else {
        return Ok(Vec::new());
    };
    let bytes = fs::read(path).map_err(|error| Error::io("read", path, &error))?;
    let saved: Value = serde_json::from_slice(&bytes)
        .map_err(|error| Kind::Invalid.because(error).at(path.display()))?;
    let srp = items(&saved["targets"]).filter(|target| target["fabric"] == "srpt");
    let backstores = backstores(sysfs);
    Ok(srp.map(|saved| target(sysfs, &backstores, saved)).collect())
}

/// Builds the saved targets that are missing and that `select` picks. Returns their names.
///
/// `targetctl restore` skips a target that it cannot create, and running it again would stop the
/// other fabrics.
pub fn build_skipped(sysfs: &Sysfs, select: impl Fn(&Target) -> bool) -> Result<Vec<String>> {
    let (mut targets, ports) = (read(sysfs)?, ports::present(sysfs)?);
    if sysfs.target_module() != Some(SRPT_RS) {
        targets.retain(|target| ports::include(&ports, target));
    }
    targets.retain(|target| {
        let mut luns = target.groups.iter().flat_map(|group| &group.luns);
        // Without backstores, `targetctl restore` has yet to run.
        let backed = luns.any(|lun| lun.link.is_some());
        backed && select(target) && !sysfs.fabric().join(&target.name).exists()
    });
    let mut result = Ok(());
    for target in &targets {
        if let Err(error) = lio::build(sysfs, slice::from_ref(target)) {
            if let Some(begun) = lio::read(sysfs)?.iter().find(|t| t.name == target.name) {
                lio::remove(sysfs, begun)?;
            }
            result = result.and(Err(error.at(format!("the saved target {}", target.name))));
        }
    }
    result.map(|()| targets.into_iter().map(|target| target.name).collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Turns a value into one component of a path.
fn name(prefix: &str, value: &Value) -> String {
    format!("{prefix}{}", cell(value).replace('/', "_"))
}

fn wwn(value: &Value) -> String {
    name("0x", value).replacen("ib.", "", 1)
}

fn target(sysfs: &Sysfs, backstores: &Backstores, saved: &Value) -> Target {
    let name = wwn(&saved["wwn"]);
    let dir = sysfs.fabric().join(&name);
    let groups = items(&saved["tpgs"]).map(|saved| group(backstores, &dir, saved));
    Target {
        name,
        attributes: Vec::new(),
        groups: groups.collect(),
    }
}

fn group(backstores: &Backstores, target: &Path, saved: &Value) -> PortalGroup {
    let tag = name("tpgt_", saved.get("tag").unwrap_or(&1.into()));
    let luns: Vec<_> = items(&saved["luns"]).map(|l| lun(backstores, l)).collect();
    let backed = luns.iter().filter(|lun| lun.link.is_some());
    let backed = backed.map(|lun| lun.name.as_str()).collect();
    let dir = target.join(&tag).join("lun");
    let acls = items(&saved["node_acls"]).map(|saved| Acl {
        name: wwn(&saved["node_wwn"]),
        tag: saved["tag"].as_str().unwrap_or_default().into(),
        logged_in: false,
        luns: (items(&saved["mapped_luns"]).map(|l| mapped_lun(&dir, &backed, l))).collect(),
    });
    let attributes = saved["attributes"].as_object().into_iter().flatten();
    let attributes = attributes.map(|(key, value)| (name("attrib/", &key[..].into()), cell(value)));
    PortalGroup {
        name: tag,
        enabled: saved.get("enable").is_none_or(is_set),
        attributes: attributes.collect(),
        acls: acls.collect(),
        luns,
    }
}

fn is_set(value: &Value) -> bool {
    *value == true || *value == 1
}

fn link(saved: &Value, to: Option<PathBuf>) -> Option<lio::Link> {
    Some((name("", saved.get("alias").unwrap_or(&"link".into())), to?))
}

fn lun(backstores: &Backstores, saved: &Value) -> Lun {
    let alua = saved["alua_tg_pt_gp_name"].as_str();
    Lun {
        name: name("lun_", &saved["index"]),
        link: link(
            saved,
            backstores.get(&cell(&saved["storage_object"])).cloned(),
        ),
        attributes: Vec::from_iter(alua.map(|group| (lio::ALUA_GROUP.into(), group.into()))),
        ..Lun::default()
    }
}

fn mapped_lun(dir: &Path, backed: &BTreeSet<&str>, saved: &Value) -> Lun {
    let own = name("lun_", &saved["tpg_lun"]);
    let backed = backed.contains(own.as_str());
    let protected = u8::from(is_set(&saved["write_protect"]));
    Lun {
        name: name("lun_", &saved["index"]),
        link: link(saved, backed.then(|| dir.join(own))),
        attributes: vec![(lio::WRITE_PROTECT.into(), protected.to_string())],
        ..Lun::default()
    }
}

/// The directory of each `/backstores/PLUGIN/NAME`.
type Backstores = BTreeMap<String, PathBuf>;

fn backstores(sysfs: &Sysfs) -> Backstores {
    let (core, mut all) = (sysfs.lio().join("core"), Backstores::new());
    for hba in sysfs::list(&core).unwrap_or_default() {
        let plugin = match hba.rsplit_once('_') {
            Some(("iblock", _)) => "block",
            Some(("rd_mcp", _)) => "ramdisk",
            Some((other, _)) => other,
            None => continue,
        };
        for name in sysfs::list(&core.join(&hba)).unwrap_or_default() {
            let dir = core.join(&hba).join(&name);
            if dir.is_dir() {
                all.entry(format!("/backstores/{plugin}/{name}"))
                    .or_insert(dir);
            }
        }
    }
    all
}
