// SPDX-License-Identifier: GPL-2.0

//! Checks of the SRP target.

use super::finding::{
    Finding, Host,
    Severity::{Problem, Warning},
};
use crate::{
    adapter,
    error::Result,
    settings::{
        names::{IB_SRPT, SRPT_RS},
        Setting, Value, Values,
    },
    srpt::{
        fallback::Fallback,
        lio::{self, PortalGroup, Target},
        module,
    },
    sysfs::{self, Sysfs},
};
use srp::{acl::Identity, names::Form};

pub fn module(host: &Host<'_>) -> Result<Vec<Finding>> {
    let chosen = host.saved.target.as_ref().ok().and_then(Values::module);
    let (loaded, file) = (host.sysfs.target_module(), host.file.display());
    let finding = match (Fallback::current(host.sysfs), loaded, chosen) {
        (Some(Fallback { message, .. }), ..) => Problem.that(
            format!("srpt_rs does not serve: {message}."),
            "Install srpt_rs for this kernel, and run `cmxctl restore`.",
        ),
        (_, Some(loaded), Some(chosen)) if loaded != chosen => Problem.that(
            format!("{loaded} serves in place of {chosen}, which {file} chooses."),
            format!("Run `cmxctl target switch {chosen}`."),
        ),
        (_, None, Some(chosen)) => Problem.that(
            format!("No SRP target is loaded, though {file} chooses {chosen}."),
            "Run `cmxctl restore`.",
        ),
        (_, Some(IB_SRPT), None) => Warning.that(
            "The stock ib_srpt serves in place of srpt_rs.",
            "Run `cmxctl target switch srpt_rs` or, if that is meant, `cmxctl save`.",
        ),
        (_, Some(SRPT_RS), None) => Warning.that(
            format!("srpt_rs serves, but {file} does not choose it for the next boot."),
            "Run `cmxctl save`.",
        ),
        _ => return Ok(Vec::new()),
    };
    Ok(vec![finding])
}

pub fn logins(host: &Host<'_>) -> Result<Vec<Finding>> {
    let (sysfs, mut findings) = (host.sysfs, Vec::new());
    let targets = lio::read(sysfs)?;
    let Some(loaded) = sysfs.target_module().filter(|_| !targets.is_empty()) else {
        return Ok(findings);
    };
    findings.extend(port(sysfs, loaded)?);
    for line in module::unmatched_targets(sysfs, &targets)? {
        findings.push(Warning.that(
            format!("After a reload, {line}."),
            "Bring that port up, or create the target anew under the port's present GID.",
        ));
    }
    for target in &targets {
        if target.groups.is_empty() {
            findings.push(Problem.that(
                format!(
                    "Target {} has no portal group, so it refuses every login.",
                    target.name
                ),
                "Create it anew with targetcli, or remove it.",
            ));
        }
        for one in &target.groups {
            findings.extend(group(sysfs, &target.name, one));
            findings.extend(names(loaded, target, one));
        }
    }
    Ok(findings)
}

fn port(sysfs: &Sysfs, loaded: &str) -> Result<Option<Finding>> {
    let values = module::current(sysfs, loaded)?;
    let mut transports = Vec::new();
    for name in sysfs::list(&sysfs.adapters())? {
        let ports = adapter::ports(sysfs, &name).into_iter();
        transports.extend(ports.filter_map(|port| adapter::transport(sysfs, &name, &port)));
    }
    // Through the IB CM, initiators log in without a port.
    let roce_has_ib_cm = loaded == IB_SRPT || values.is_on(Setting::IbCmOnRoce);
    let has = |wanted| transports.iter().any(|transport| transport == wanted);
    if values.get(Setting::RdmaCmPort) != Some(&Value::Number(0)) || !(has("RoCE") || has("iWARP"))
    {
        return Ok(None);
    }
    let has_other_way = has("InfiniBand") || has("RoCE") && roce_has_ib_cm;
    let file = sysfs.rdma_cm_port();
    Ok(Some(if has_other_way { Warning } else { Problem }.that(
        "The SRP target has no rdma_cm_port, so nobody can log in by IP address.",
        format!("Run `echo 5555 >{}`, and `cmxctl save`.", file.display()),
    )))
}

fn group(sysfs: &Sysfs, target: &str, group: &PortalGroup) -> Vec<Finding> {
    let (name, mut findings) = (format!("{target}/{}", group.name), Vec::new());
    if !group.enabled {
        let file = sysfs.fabric().join(&name).join("enable");
        findings.push(Problem.that(
            format!("Portal group {name} is disabled."),
            format!("Run `echo 1 >{}`, or remove the group.", file.display()),
        ));
    }
    if group.acls.is_empty() {
        findings.push(Problem.that(
            format!("Portal group {name} has no ACL, so it admits nobody."),
            "Create one with targetcli; the kernel's log names it when a login is refused.",
        ));
    }
    for acl in &group.acls {
        if acl.luns.iter().all(|lun| lun.link.is_none()) {
            findings.push(Problem.that(
                format!(
                    "ACL {} of {name} has no LUN, so its initiator sees no disk.",
                    acl.name
                ),
                "Map a LUN to it with targetcli.",
            ));
        }
    }
    findings
}

/// Finds the ACLs of `group` that do not admit whom they name, now or after a reboot.
fn names(loaded: &str, target: &Target, group: &PortalGroup) -> Vec<Finding> {
    let (form, mut findings) = (target.form(), Vec::new());
    let acls = group.acls.iter();
    let acls: Vec<_> = (acls.filter_map(|acl| Some((&acl.name, acl.meaning(form)?)))).collect();
    for (index, (name, acl)) in acls.iter().enumerate() {
        let this = format!("ACL {name} of {}/{}", target.name, group.name);
        let twin = acls[..index].iter().find(|(_, other)| other.overlaps(acl));
        let key = format!("initiator_node={name},");
        let mut records = group.luns.iter().flat_map(|lun| &lun.persistent);
        if !acl.can_match() {
            let other = if form == Form::Gid { "GUID" } else { "GID" };
            findings.push(Warning.that(
                format!("{this} can never match under that target."),
                format!("Create it under the target that is named by the port's {other}."),
            ));
        } else if loaded == IB_SRPT && !acl.spelling.suits_ib_srpt() {
            findings.push(Warning.that(
                format!("{this} does not admit the host that it names while ib_srpt serves."),
                "Run `cmxctl target switch srpt_rs`, or name the port ID in 32 lower-case digits.",
            ));
        } else if let Some((twin, _)) = twin {
            findings.push(Warning.that(
                format!("{this} names the same initiator as ACL {twin}, and only one is used."),
                "Remove the other; an ACL's `info` file shows who is logged in under it.",
            ));
        } else if loaded == SRPT_RS
            && acl.identity == Identity::PortId([0; 16])
            && records.any(|record| record.contains(&key))
        {
            findings.push(Warning.that(
                format!("{this} has an APTPL key, so it will admit nobody after a reboot."),
                "Tag it with its host's address in targetcli, and run `saveconfig`.",
            ));
        }
    }
    findings
}
