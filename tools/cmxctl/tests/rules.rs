// SPDX-License-Identifier: GPL-2.0

//! Looking at rules: `rule match` and `rule show`.

mod common;

use common::{cmxctl, expect, host, json, put, rule, HOST_SETTINGS};
use serde_json::json;

#[test]
fn each_setting_is_shown_with_the_rule_that_gives_it() {
    let root = host("match");
    put(&root.join(HOST_SETTINGS), &["rnr_retry=2"]);
    rule(
        &root,
        "nvme",
        &[
            "port=4420-4430",
            "cm_response_timeout=14",
            "tos=104",
            "rnr_retry=5",
        ],
    );
    rule(
        &root,
        "far",
        &[
            "destination=192.0.2.0/24",
            "cm_response_timeout=22",
            "rnr_retry=host",
        ],
    );
    rule(
        &root,
        "off",
        &["destination=192.0.2.7", "tos=4", "enable=0"],
    );

    let found = json("--sysfs match rule match --peer ::ffff:192.0.2.7 --port 4421");
    assert_eq!(found["rules"], json!(["far", "nvme"]));
    for (setting, expected) in [
        ("cm_response_timeout", json!({"value": 22, "rule": "far"})),
        ("tos", json!({"value": 104, "rule": "nvme"})),
        ("rnr_retry", json!({"value": 2, "rule": "far"})),
        ("max_cm_retries", json!({"value": 15, "rule": null})),
        ("ack_timeout", json!({"value": "inherit", "rule": null})),
    ] {
        assert_eq!(found["settings"][setting], expected, "{setting}");
    }
    let other = "--sysfs match rule match --peer 192.0.3.7 --port";
    expect(&format!("{other} 4420"), b"", 0, "104 (DSCP 26)  rule nvme");
    expect(
        &format!("{other} 1"),
        b"",
        0,
        "No rule matches 192.0.3.7 port 1",
    );
}

#[test]
fn a_device_stands_for_its_adapter_and_the_netdevs_below_it() {
    let root = host("stack");
    put(
        &root,
        &[
            "class/infiniband/r0/ports/1/gid_attrs/ndevs/0=eth0",
            "class/infiniband/r0/ports/2/gid_attrs/ndevs/0=eth1",
            "class/net/eth0/mtu=1500",
            "class/net/eth1/mtu=1500",
            "class/net/vlan7/lower_eth0=",
        ],
    );
    rule(&root, "adapter", &["device=absent,r0", "adapter=r0"]);
    rule(&root, "port", &["device=eth0", "adapter=r0"]);
    rule(&root, "renamed", &["device=rxe0", "adapter=r0"]);
    rule(&root, "vlan", &["device=vlan7", "adapter="]);
    let command = "--sysfs stack rule match --peer 192.0.2.7 --port 1";
    for (device, expected) in [
        ("vlan7", json!(["adapter", "port", "renamed", "vlan"])),
        ("eth0", json!(["adapter", "port", "renamed"])),
        ("eth1", json!(["adapter", "renamed"])),
    ] {
        assert_eq!(
            json(&format!("{command} --device {device}"))["rules"],
            expected
        );
    }
    expect(command, b"", 0, "Rule \"vlan\" is left out; give --device");
    expect(
        &format!("{command} --device eth9"),
        b"",
        3,
        "is called eth9",
    );
}

#[test]
fn one_rule_is_shown_whole() {
    rule(&host("show"), "a", &["port=1", "retry_count=2"]);
    assert_eq!(json("--sysfs show rule show a")["retry_count"], 2);
    expect(
        "--sysfs show rule show a",
        b"",
        0,
        "dead link fails after 1.61 s",
    );
    expect("--sysfs show rule show b", b"", 3, "there is no rule \"b\"");
    assert!(!cmxctl("--sysfs show status", b"").1.contains("iWARP"));
}

#[test]
fn a_repeated_option_is_checked_as_one_list() {
    let set = "--sysfs absent rule add a";
    expect(
        &format!("{set} --port 1,2,3,4,5 --port 6,7,8"),
        b"",
        3,
        "is not loaded",
    );
    expect(
        &format!("{set} --port 1,2,3,4,5 --port 6,7,8,9"),
        b"",
        2,
        "holds 8",
    );
    expect(
        &format!("{set} --device eth0 --device any"),
        b"",
        2,
        "--device",
    );
}
