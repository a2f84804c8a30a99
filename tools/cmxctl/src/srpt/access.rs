// SPDX-License-Identifier: GPL-2.0

//! Compares the access that `srpt_rs` and `ib_srpt` grant to the same targets.

use super::lio::{Acl, PortalGroup, Target};
use crate::{
    adapter,
    error::{Kind, Result},
    settings::{names::IB_SRPT, Setting, Value, Values},
};
use srp::{
    acl::{Identity, Spelling},
    names::Form,
};
use std::{collections::BTreeSet, net::IpAddr};

/// What one ACL means to each module.
pub struct Difference {
    acl: String,
    srpt_rs: String,
    ib_srpt: String,
    effect: Effect,
}

/// How `ib_srpt` departs from `srpt_rs`.
#[derive(PartialEq)]
enum Effect {
    AdmitsFewer,
    AdmitsMore,
    LetsWritesPass,
}

impl Difference {
    /// Whether moving to `module` needs consent. Blocking writes to a protected LUN does not.
    pub fn matters_under(&self, module: &str) -> bool {
        module == IB_SRPT || self.effect != Effect::LetsWritesPass
    }

    /// Says what would change on moving to `module`.
    pub fn under(&self, module: &str) -> String {
        let (was, would) = match module {
            IB_SRPT => (&self.srpt_rs, &self.ib_srpt),
            _ => (&self.ib_srpt, &self.srpt_rs),
        };
        format!("{} would admit {would} instead of {was}", self.acl)
    }

    /// Says what has changed, now that `ib_srpt` serves in place of `srpt_rs`.
    pub fn standing_in(&self) -> String {
        format!(
            "{} admits {} instead of {}",
            self.acl, self.ib_srpt, self.srpt_rs
        )
    }
}

/// Compares the modules on `targets`, with the `parameters` that `srpt_rs` has or would get.
pub fn differences(targets: &[Target], parameters: &Values) -> Result<Vec<Difference>> {
    let by_initiator = parameters.get(Setting::MatchInitiatorAddress) != Some(&false.into());
    let mut found = compare(targets, by_initiator, &own_addresses()?);
    found.extend(restriction(parameters));
    Ok(found)
}

/// Fails if `module` would refuse the name of an ACL of `targets`.
pub fn check_names(module: &str, targets: &[Target]) -> Result {
    for target in targets {
        for group in &target.groups {
            for acl in &group.acls {
                let why = match module {
                    IB_SRPT => ib_srpt_objection(&acl.name),
                    _ => srpt_rs_objection(acl, group, target.form()),
                };
                if let Some(why) = why {
                    let refusal = format!("{module} would refuse the ACL {}, {why}", acl.name);
                    return Err(Kind::Refused.because(refusal));
                }
            }
        }
    }
    Ok(())
}

fn srpt_rs_objection(acl: &Acl, group: &PortalGroup, form: Form) -> Option<String> {
    let Some(ours) = acl.meaning(form) else {
        return Some("which no login can match; remove it".into());
    };
    if ours.spelling.suits_ib_srpt() || !ours.can_match() {
        return None;
    }
    let mut others = group.acls.iter().filter(|other| other.name != acl.name);
    let twin = others.find(|other| other.meaning(form).is_some_and(|it| it.overlaps(&ours)))?;
    Some(format!(
        "which names the same initiator as {}; remove one",
        twin.name
    ))
}

/// Of the names that `srpt_rs` takes, `srpt_init_nodeacl()` refuses brackets and half bytes.
fn ib_srpt_objection(name: &str) -> Option<String> {
    let has_half_byte = !name.contains([':', '.']) && name.len() % 2 == 1;
    (name.starts_with('[') || has_half_byte).then(|| "for its spelling; rename it".into())
}

/// `ib_srpt` has no `listen_on`, and takes logins on every address.
fn restriction(parameters: &Values) -> Option<Difference> {
    let Value::Interfaces(allowed) = parameters.get(Setting::ListenOn)? else {
        return None;
    };
    Some(Difference {
        acl: "the target".into(),
        srpt_rs: format!("only logins on {allowed}"),
        ib_srpt: "logins on every address".into(),
        effect: Effect::AdmitsMore,
    })
}

/// Says what `ib_srpt` would allow on `targets` that `srpt_rs` does not, if anything.
pub fn extra_access(targets: &[Target], parameters: &Values) -> Result<Option<String>> {
    let mut wider = differences(targets, parameters)?;
    wider.retain(|difference| difference.effect != Effect::AdmitsFewer);
    Ok(wider.first().map(|first| match wider.len() - 1 {
        0 => first.under(IB_SRPT),
        more => format!("{} (and {more} more)", first.under(IB_SRPT)),
    }))
}

fn own_addresses() -> Result<Vec<IpAddr>> {
    let all = adapter::addresses()
        .map_err(|error| Kind::Refused.because(format!("cannot list the addresses: {error}")))?;
    Ok(all.into_iter().map(|(address, _)| address).collect())
}

fn compare(targets: &[Target], by_initiator: bool, own: &[IpAddr]) -> Vec<Difference> {
    let mut found = Vec::new();
    let is_open = |target: &&Target| target.groups.iter().any(|group| group.enabled);
    let open_ports: BTreeSet<_> = targets.iter().filter(is_open).map(Target::port).collect();
    for target in targets {
        let port_open = open_ports.contains(&target.port());
        for group in &target.groups {
            for acl in &group.acls {
                let name = format!("ACL {} of {}/{}", acl.name, target.name, group.name);
                let mut add = |srpt_rs: &str, ib_srpt: &str, effect| {
                    found.push(Difference {
                        acl: name.clone(),
                        srpt_rs: srpt_rs.into(),
                        ib_srpt: ib_srpt.into(),
                        effect,
                    });
                };
                compare_state(group, acl, port_open, &mut add);
                compare_name(acl, target.form(), by_initiator, own, &mut add);
            }
        }
    }
    found
}

/// `own` is this host's addresses, and `by_initiator` is `match_initiator_address`.
fn compare_name(
    acl: &Acl,
    form: Form,
    by_initiator: bool,
    own: &[IpAddr],
    add: &mut impl FnMut(&str, &str, Effect),
) {
    let Some(meaning) = acl.meaning(form).filter(|meaning| meaning.can_match()) else {
        return;
    };
    let is_found = meaning.spelling.suits_ib_srpt();
    match meaning.identity {
        Identity::Address(address, _) if meaning.spelling == Spelling::Targetcli => {
            let host = format!("the host at {address}");
            match (acl.tag.is_empty(), form) {
                (true, Form::Guid) => add(&host, "nobody", Effect::AdmitsFewer),
                (true, Form::Gid) => add(
                    &host,
                    "any host that states it as its port ID",
                    Effect::AdmitsMore,
                ),
                (false, _) => add(
                    &host,
                    "any host that matches its name (the tag is lost)",
                    Effect::AdmitsMore,
                ),
            }
        }
        _ if !is_found => add("the host that it names", "nobody", Effect::AdmitsFewer),
        Identity::Address(address, _) if by_initiator && own.contains(&address) => add(
            "only this host",
            "every host that reaches the address",
            Effect::AdmitsMore,
        ),
        Identity::Address(..) if by_initiator => {
            add("the host with that address", "nobody", Effect::AdmitsFewer);
        }
        Identity::PortId(id) if id == [0; 16] => add(
            "one host at a time",
            "all default iWARP hosts as one",
            Effect::AdmitsMore,
        ),
        _ => {}
    }
}

fn compare_state(
    group: &PortalGroup,
    acl: &Acl,
    port_open: bool,
    add: &mut impl FnMut(&str, &str, Effect),
) {
    if port_open && !group.enabled {
        add(
            "nobody (the group is disabled)",
            "its initiator",
            Effect::AdmitsMore,
        );
    }
    for lun in acl.luns.iter().filter(|lun| lun.is_write_protected()) {
        let writes = format!("WRITE SAME to the write-protected {}", lun.name);
        add(
            &format!("only reads of {}", lun.name),
            &writes,
            Effect::LetsWritesPass,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        settings::{names::SRPT_RS, Place},
        srpt::lio::{Lun, WRITE_PROTECT},
    };

    const GID: &str = "0xfe800000000000000002c90300a05de1";
    const GUID: &str = "0002:c903:00a0:5de1";
    const HOST: &str = "0x00000000000000000002c90300a1b2c0";

    fn target(name: &str, enabled: bool, acl: &str, write_protect: &str) -> Target {
        let lun = Lun {
            attributes: vec![(WRITE_PROTECT.into(), write_protect.into())],
            ..Lun::default()
        };
        let acl = Acl {
            name: acl.into(),
            tag: String::new(),
            logged_in: false,
            luns: vec![lun],
        };
        let group = PortalGroup {
            name: "tpgt_1".into(),
            enabled,
            attributes: Vec::new(),
            luns: Vec::new(),
            acls: vec![acl],
        };
        Target {
            name: name.into(),
            attributes: Vec::new(),
            groups: vec![group],
        }
    }

    fn wider(targets: &[Target], by_initiator: bool) -> Vec<bool> {
        let own = ["192.0.2.1", "fd00::1"].map(|address| address.parse().unwrap());
        let found = compare(targets, by_initiator, &own);
        found
            .iter()
            .map(|d| d.effect != Effect::AdmitsFewer)
            .collect()
    }

    #[test]
    fn an_acl_is_judged_by_its_name_and_its_luns() {
        let zero = "0".repeat(32);
        for (name, acl, write_protect, expected) in [
            (GID, HOST, "0", &[][..]),
            (GID, HOST, "1", &[true]),
            (GID, &zero, "0", &[true]),
            (GID, "192.0.2.1", "0", &[false]),
            (GID, "0x00000000000000000000ffffc0000202", "0", &[true]),
            (GID, &HOST.to_uppercase(), "0", &[false]),
            (GUID, "fd00::1", "0", &[false]),
            (GUID, HOST, "0", &[]),
            (GUID, "192.0.2.1", "0", &[true]),
            (
                GUID,
                "fd00:0000:0000:0000:0000:0000:0000:0001",
                "0",
                &[true],
            ),
            (GUID, "192.0.2.2", "0", &[false]),
            (GUID, GUID, "0", &[]),
        ] {
            let targets = [target(name, true, acl, write_protect)];
            assert_eq!(wider(&targets, true), expected, "{name} {acl}");
        }
        assert!(wider(&[target(GUID, true, "192.0.2.1", "0")], false).is_empty());
    }

    #[test]
    fn ib_srpt_would_go_by_the_name_of_a_tagged_acl() {
        let mut targets = [target(GID, true, HOST, "0")];
        targets[0].groups[0].acls[0].tag = "192_0_2_2".into();
        let why = extra_access(&targets, &Values::default()).unwrap().unwrap();
        assert!(why.ends_with("instead of the host at 192.0.2.2"), "{why}");
    }

    #[test]
    fn each_module_refuses_some_names() {
        let refusers = |acl| {
            let targets = [target(GID, true, acl, "0")];
            [SRPT_RS, IB_SRPT].map(|module| check_names(module, &targets).is_err())
        };
        assert_eq!(refusers(HOST), [false, false]);
        assert_eq!(refusers("192.0.2.1"), [false, false]);
        assert_eq!(refusers("192.0.2.1:5555"), [true, false]);
        assert_eq!(refusers("[fd00::2]"), [false, true]);
        assert_eq!(refusers("0x2c90300a1b2c0"), [false, true]);

        let mut twins = target(GUID, true, "192.0.2.2", "0");
        let mut other = target(GUID, true, "::ffff:192.0.2.2", "0");
        twins.groups[0].acls.append(&mut other.groups[0].acls);
        let why = check_names(SRPT_RS, &[twins]).unwrap_err().message;
        assert!(why.contains("the same initiator as 192.0.2.2"), "{why}");
    }

    #[test]
    fn ib_srpt_would_lift_a_restriction_to_some_addresses() {
        let with = |text: &str| {
            let value = Place::Target.parse(Setting::ListenOn, text).unwrap();
            extra_access(&[], &Values::one(Setting::ListenOn, value))
        };
        assert_eq!(
            (with("any").unwrap(), with("default").unwrap()),
            (None, None)
        );
        let why = with("mlx5_0").unwrap().unwrap();
        assert!(
            why.ends_with("every address instead of only logins on mlx5_0"),
            "{why}"
        );
    }

    #[test]
    fn a_disabled_group_opens_only_with_its_own_port() {
        let beside = |name| [target(GID, false, HOST, "0"), target(name, true, GUID, "0")];
        assert_eq!(wider(&beside(GUID), true), [true]);
        assert!(wider(&beside("0002:c903:00a0:5de2"), true).is_empty());
    }
}
