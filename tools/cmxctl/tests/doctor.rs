// SPDX-License-Identifier: GPL-2.0

//! `cmxctl doctor`, on hosts that have one fault each.

mod common;

use common::{cmxctl, command, expect, host, json, put, record, rule, run, RULES};
use serde_json::Value;
use std::{fs, os::unix::fs::symlink, path::PathBuf};

const GROUP: &str = "kernel/config/target/srpt/0xfe800000000000000002c90300a05de1/tpgt_1";

const SAVED: &str = r#"etc/rdma-cmx/settings.toml=version = 1
[host]
record = true
[rules.a]
device = "r0"
[target]
module = "srpt_rs"
rdma_cm_port = 5555
service_guid = "0x0002c90300a1b2c0""#;

/// One directory stands in for both sysfs and the root.
fn healthy(name: &str) -> PathBuf {
    let root = host(name);
    record(&root, 0, &[]);
    rule(&root, "a", &["device=r0", "adapter=r0"]);
    put(
        &root,
        &[
            SAVED,
            "kernel/debug/kprobes/enabled=1",
            "proc/sys/kernel/ftrace_enabled=1",
            "class/infiniband/r0/node_guid=0002:c903:00a1:b2c0",
            "class/infiniband/r0/ports/1/link_layer=Ethernet",
            "class/infiniband/r0/ports/1/gids/0=fe80:0000:0000:0000:0002:c903:00a0:5de1",
            "kernel/config/target/srpt/discovery_auth/rdma_cm_port=5555",
            "var/lib/dkms/rdma-cmx/0.1.0=",
            "lib/modules/7.3/kernel/a.ko=",
            "lib/modules/7.3/modules.dep=updates/dkms/rdma_cmx.ko.xz: kernel/a.ko",
            "lib/modules/removed/modules.dep=",
        ],
    );
    put(
        &root.join("module/srpt_rs/parameters"),
        &[
            "srpt_service_guid=0x0002c90300a1b2c0",
            "srp_max_req_size=8276",
            "srpt_srq_size=4095",
            "ib_cm_on_roce=N",
            "match_initiator_address=Y",
            "max_channels=256",
            "default_max_channels=256",
            "dead_peer_timeout=90",
        ],
    );
    let group = root.join(GROUP);
    put(&group, &["enable=1", "acls/host/lun_0/write_protect=0"]);
    symlink(&group, group.join("acls/host/lun_0/link")).unwrap();
    root
}

/// Returns the exit status, and a line for each finding.
fn examine(name: &str) -> (i32, Vec<String>) {
    let arguments = format!("--sysfs {name} doctor --root {name} --json");
    let (status, out, err) = run(&mut command(&arguments), b"");
    let report: Value = serde_json::from_str(&out).expect(&err);
    let findings = report["findings"].as_array().unwrap().iter();
    let line = |finding: &Value| {
        let parts = ["message", "remedy"].map(|key| finding[key].as_str().unwrap());
        parts.join(" ")
    };
    (status, findings.map(line).collect())
}

#[test]
fn a_healthy_host_has_no_finding() {
    healthy("well");
    assert_eq!(examine("well"), (0, Vec::new()));
    expect(
        "--sysfs well doctor --root well --strict",
        b"",
        0,
        "0 problems",
    );
}

/// A fault is a file to write, or after a `-` one to remove.
#[test]
fn each_fault_is_named() {
    let in_rule = |file| format!("{RULES}/a/{file}");
    let port = "kernel/config/target/srpt/discovery_auth/rdma_cm_port=0";
    let event = "kernel/tracing/instances/rdma_cmx/events/rdma_cmx/rdma_cmx_connection/enable=0";
    let new_kernel = "lib/modules/7.3/modules.dep=kernel/a.ko: updates/rdma_cmx.ko";
    let setting = |file| format!("kernel/config/rdma_cmx/{file}");
    for (fault, status, part) in [
        ("-module/rdma_cmx".into(), 8, "rdma_cmx is not loaded"),
        ("kernel/debug/kprobes/enabled=0".into(), 8, "Kprobes"),
        ("proc/sys/kernel/ftrace_enabled=0".into(), 8, "`sysctl"),
        (event.into(), 8, "its trace event is not"),
        ("-kernel/tracing".into(), 8, "its trace event is not"),
        (in_rule("adapter="), 8, "no adapter or netdev is called r0"),
        (in_rule("hits=0"), 0, "never matched"),
        (in_rule("pending=1"), 0, "not in force"),
        (in_rule("port=1"), 0, "rule \"a\": port 1 -> any"),
        (format!("-{RULES}/a"), 0, "rule \"a\": add"),
        ("class/infiniband/r0/node_type=4: RNIC".into(), 0, "iWARP"),
        (setting("pacing=auto"), 0, "pacing auto -> off"),
        (
            setting("max_cm_retries=3"),
            0,
            "max_cm_retries 3 (4 tries) -> 15",
        ),
        (SAVED.replace("5555", "1"), 0, "rdma_cm_port 5555 -> 1"),
        (SAVED.replace("true", "7"), 8, "settings.toml:3: record"),
        (SAVED.replace("srpt_rs", "ib_srpt"), 8, "switch ib_srpt"),
        ("-etc".into(), 0, "Nothing is saved"),
        ("run/systemd/system/a=".into(), 0, "enable rdma-cmx"),
        ("-module/srpt_rs".into(), 8, "No SRP target is loaded"),
        (port.into(), 8, "has no rdma_cm_port"),
        (format!("{GROUP}/enable=0"), 8, "tpgt_1 is disabled"),
        (format!("-{GROUP}/acls/host"), 8, "has no ACL"),
        (format!("-{GROUP}/acls/host/lun_0"), 8, "has no LUN"),
        (new_kernel.into(), 0, "dkms autoinstall -k 7.3"),
    ] {
        let root = healthy("sick");
        match fault.strip_prefix('-') {
            Some(dir) => fs::remove_dir_all(root.join(dir)).unwrap(),
            None => put(&root, &[&fault]),
        }
        let (actual, findings) = examine("sick");
        let is_named = findings.iter().any(|line| line.contains(part));
        assert!(actual == status && is_named, "{fault}: {findings:?}");
        expect("--sysfs sick doctor --root sick --strict", b"", 8, part);
    }
}

/// The doctor offers `cmxctl restore` for just those faults that a restore would mend.
#[test]
fn the_doctor_and_restore_agree() {
    let parameter = |file| format!("module/srpt_rs/parameters/{file}");
    for (version, fault, is_mended) in [
        (1, "kernel/config/rdma_cmx/retry_count=0".into(), false),
        (2, "kernel/config/rdma_cmx/retry_count=0".into(), true),
        (1, parameter("max_channels=7"), false),
        (2, parameter("max_channels=7"), true),
        (2, format!("{RULES}/a/pending=1"), true),
        (2, format!("{RULES}/a/adapter=renamed"), false),
        (
            2,
            "kernel/tracing/instances/rdma_cmx/tracing_on=0".into(),
            true,
        ),
    ] {
        let saved = SAVED.replace("version = 1", &format!("version = {version}"));
        put(&healthy("drift"), &[&saved, &fault]);
        let findings = examine("drift").1;
        let is_offered = (findings.iter()).any(|line| line.contains("`cmxctl restore`"));
        let dry_run = json("--sysfs drift restore --dry-run drift/etc/rdma-cmx/settings.toml");
        assert_eq!(
            (is_offered, dry_run["changed"].as_bool()),
            (is_mended, Some(is_mended)),
            "{fault}: {findings:?} {dry_run}"
        );
        let is_lost = (findings.iter()).any(|line| line.contains("a reboot will do this"));
        assert_eq!(is_lost, version == 1, "{fault}: {findings:?}");
    }
}

#[test]
fn an_acl_that_does_not_admit_its_host_is_named() {
    let root = healthy("acls");
    let mapped = "0x00000000000000000000ffffc0000202";
    let add = |file: &str| put(&root.join(GROUP).join("acls"), &[file]);
    let count = |part: &str| {
        let findings = examine("acls").1;
        findings.iter().filter(|line| line.contains(part)).count()
    };
    add(&format!("{mapped}/tag="));
    add("0x06/tag=2001:db8::2");
    assert_eq!((count("can never"), count("same initiator")), (0, 0));
    add("0x07/tag=192_0_2_2");
    assert_eq!(count(&format!("the same initiator as ACL {mapped}")), 1);
    add("0002:c903:00a0:5de1/tag=");
    assert_eq!(count("can never match under that target"), 1);
    fs::rename(root.join("module/srpt_rs"), root.join("module/ib_srpt")).unwrap();
    assert_eq!(count("while ib_srpt serves"), 3);
}

#[test]
fn a_saved_key_under_port_id_zero_needs_a_tag() {
    let (root, zero) = (healthy("aptpl"), format!("0x{:032}", 0));
    let disk = "kernel/config/target/core/iblock_0/disk";
    put(
        &root,
        &[
            &format!("{GROUP}/acls/{zero}/tag="),
            &format!("{GROUP}/lun/lun_0/alua_tg_pt_gp="),
            &format!("{disk}/wwn/vpd_unit_serial=T10 VPD Unit Serial Number: 7"),
            &format!("{disk}/pr/res_pr_registered_i_pts=srpt Node: {zero}"),
            &format!("{disk}/pr/res_aptpl_active=APTPL Bit Status: Activated"),
            &format!("kernel/config/target/dbroot={}", root.display()),
            &format!("pr/aptpl_7=PR_REG_START: 0\ninitiator_node={zero}\nsa_res_key=10"),
        ],
    );
    symlink(root.join(disk), root.join(GROUP).join("lun/lun_0/link")).unwrap();
    let warns = || (examine("aptpl").1.iter()).any(|line| line.contains("after a reboot"));
    assert!(warns());
    put(&root, &[&format!("{GROUP}/acls/{zero}/tag=192_0_2_2")]);
    assert!(!warns());
}

#[test]
fn the_stock_target_in_our_place_is_a_problem() {
    let modules = healthy("stock").join("module");
    fs::rename(modules.join("srpt_rs"), modules.join("ib_srpt")).unwrap();
    let (status, findings) = examine("stock");
    assert_eq!((status, findings.len()), (8, 1), "{findings:?}");
    assert!(findings[0].starts_with("ib_srpt serves in place of srpt_rs"));
}

#[test]
fn an_odd_rule_name_stays_text_in_the_tables() {
    rule(&healthy("odd"), "b\"\n\x1b[2J", &["hits=0"]);
    for command in ["doctor --root odd", "rule list"] {
        let text = cmxctl(&format!("--sysfs odd {command}"), b"").1;
        assert!(text.contains(r#""\n\u{1b}[2J"#), "{text}");
        assert!(!text.contains('\x1b'));
    }
}
