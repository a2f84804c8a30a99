// SPDX-License-Identifier: GPL-2.0

//! What `cmxctl` does without a kernel. The selftests cover the rest.

mod common;

use common::{cmxctl, expect, json, tree};
use serde_json::Value;
use std::fs;

const SAMPLE: &str = include_str!("settings.toml");

const UNDERSTOOD: &str = r#"# Settings of rdma_cmx, for `cmxctl restore`.
version = 1

[host]
cm_response_timeout = 17 # 512 ms
max_cm_retries = 3
listen_backlog = 4096
disconnect_rate = 1500
disconnect_timeout_ms = 30000

[rules.far]
destination = "2001:db8::/32"
cm_response_timeout = 22 # 16.4 s
max_cm_retries = "host"

[rules."nvme.1"]
device = "mlx5_0"
port = 4420
max_cm_retries = 0
enable = false

[target]
rdma_cm_port = 5555
service_guid = "0x0002c90300a1b2c0"
"#;

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let with_mark = format!("\u{feff}{SAMPLE}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| with_mark.encode_utf16().flat_map(bytes).collect();
    let variants: [Vec<u8>; 13] = [
        SAMPLE.into(),
        UNDERSTOOD.into(),
        SAMPLE.trim_end().into(),
        SAMPLE.replace('\n', "\r\n").into(),
        with_mark.replace('\n', "\r\n").into(),
        SAMPLE.replace('\n', "\n\n \t\n").into(),
        SAMPLE.replace('\n', " # café = 1\n# [x]\n").into(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.replace(" = ", "\u{a0}=\u{a0}").into(),
        [b"# caf\xe9\n", SAMPLE.as_bytes()].concat(),
        (SAMPLE
            .replace("[host]", "[Host]")
            .replace("version", "VERSION"))
        .replace("port", "Port")
        .replace("500ms", "500 MS")
        .into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for variant in variants {
        assert_eq!(
            cmxctl("restore --check -", &variant),
            (0, UNDERSTOOD.into())
        );
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (old, new, message) in [
        ("= 1\n", "= 3\nnovel = 1\n", "-:2: version 3 is newer"),
        ("version = 1", "", "the version is missing"),
        ("listen_", "listn_", "-:7: unknown key \"listn_backlog\""),
        ("[target]", "[taget]", "-:21: unknown key \"taget\""),
        ("= 3\n", "= 16\n", "-:6: max_cm_retries = 16: "),
        ("= 3\n", "= 3.5\n", "-:6: max_cm_retries = 3.5: "),
        ("= 3\n", "= [3]\n", "-:6: max_cm_retries takes one value"),
        ("= 3\n", "= 3\nmax_cm_retries = 4\n", "-:7: duplicate key"),
        ("= 3\n", "= 3\nMax_CM_Retries = 4\n", "duplicate key"),
        ("rdma_cm_port = 5555", "module = \"a; b\"", "-:22: module"),
        ("\"500ms\"", "500ms", "-:5: "),
        ("/32", "/129", "-:12: destination"),
        ("nvme.1", "../x", "-:15: a rule's name"),
        ("0x0002C90300A1B2C0", "\"12\"", "-:23: service_guid"),
    ] {
        for end in ["\n", "\r\n"] {
            let text = SAMPLE.replace(old, new).replace('\n', end);
            expect("restore --check -", text.as_bytes(), 2, message);
        }
    }
    expect(
        "restore --check -",
        b"version = 1\n[rules.\"caf\xe9\"]",
        2,
        "-:2: this is not UTF-8",
    );
    expect(
        "restore --check absent",
        b"",
        3,
        "absent: it does not exist",
    );
}

#[test]
fn a_syntax_error_spoils_only_its_own_part() {
    for value in ["[1,", "{", "\"\"\"", "\"a"] {
        let file = format!("version = 1\n[target]\nmodule = {value}\n[rules.a]\nport = 0\n");
        expect("restore --check -", file.as_bytes(), 2, "-:5: port = 0");
    }
}

#[test]
fn a_name_that_looks_like_another_type_stays_a_string() {
    for line in ["listen_on = [\"Y\", \"+1\"]", "no_fallback = \"007\""] {
        let file = format!("version = 1\n[target]\n{line}\n");
        expect("restore --check -", file.as_bytes(), 0, line);
    }
}

#[test]
fn odd_rule_names_stay_text() {
    let file = "version = 1\n[rules.\"a\\\"]\\n\\u007F\\\\é\"]\n";
    let (status, first) = cmxctl("restore --check -", file.as_bytes());
    assert!(status == 0 && !first.contains('\x7f'), "{first}");
    let read = |text: &str| {
        let document: toml_edit::DocumentMut = text.parse().unwrap();
        let rules = document["rules"].as_table().unwrap();
        Vec::from_iter(rules.iter().map(|(name, _)| name.to_owned()))
    };
    assert_eq!(read(&first), ["a\"]\n\x7f\\é"]);
}

#[test]
fn what_is_missing_is_named_with_its_remedy() {
    expect("--sysfs absent status", b"", 3, "`modprobe rdma_cmx`");
    tree("unmounted", &["module/rdma_cmx/initstate=live"]);
    expect(
        "--sysfs unmounted save -",
        b"",
        3,
        "configfs is not mounted",
    );
    let files = [
        "module/rdma_cmx/initstate=live",
        "kernel/config/rdma_cmx/max_cm_retries=15",
    ];
    tree("outdated", &files);
    expect(
        "--sysfs outdated save -",
        b"",
        3,
        "older than cmxctl; reload it",
    );
    expect(
        "--sysfs outdated doctor --root outdated",
        b"",
        8,
        "older than cmxctl",
    );
    let parameters = common::host("without-parameters").join("module/rdma_cmx/parameters");
    common::put(
        &parameters,
        &["cm_response_timeout=20", "max_cm_retries=15"],
    );
    expect("--sysfs without-parameters save -", b"", 3, "older than");
    assert_eq!(json("--sysfs absent status")["status"], 3);
    expect("set", b"", 2, "required");
    expect("set --timeout 500", b"", 2, "a duration such as 500ms");
}

const PLAN: &str = "plan --hosts 2 --connections 10 --packet-rate 100 --disconnect-rate 5";

#[test]
fn no_duration_option_takes_a_bare_number() {
    for (command, option) in [
        ("set", "--timeout"),
        ("set", "--disconnect-timeout"),
        ("rule set a --port 1", "--timeout"),
        ("set", "--give-up-after"),
        ("set", "--ack-timeout"),
        ("rule set a --port 1", "--give-up-after"),
        ("events", "--since"),
        ("status", "--watch"),
        (PLAN, "--timeout"),
        (PLAN, "--packet-lifetime"),
        (PLAN, "--round-trip"),
        (PLAN, "--disconnect-timeout"),
        ("load serve 192.0.2.1", "--time-limit"),
    ] {
        let line = |value| format!("--sysfs absent {command} {option} {value}");
        for bare in ["0", "30", "0x1e", "1.5"] {
            expect(&line(bare), b"", 2, "the unit is missing");
        }
        for duration in ["5s", "5sec", "5S", "5\ts", "5seconds", "1m30s"] {
            let (status, text) = cmxctl(&line(duration), b"");
            assert_eq!(status, if command == PLAN { 0 } else { 3 }, "{text}");
        }
    }
}

#[test]
fn a_code_has_an_option_of_its_own() {
    let hint = "--timeout-code 30, which means 69.9 min";
    expect("set --timeout 30", b"", 2, hint);
    expect("set --timeout 1s --timeout-code 3", b"", 2, "cannot be");
    let given = |options| json(&format!("{PLAN} {options}"))["given"].take();
    assert_eq!(given("--timeout 30s")["cm_response_timeout"], 23);
    assert_eq!(given("--timeout-code 23"), given("--timeout 30s"));
}

#[test]
fn an_infiniband_adapter_is_found_by_its_ipoib_netdev() {
    tree(
        "hca",
        &[
            "class/infiniband/mlx4_0/fw_ver=2.42.5000",
            "class/infiniband/mlx4_0/ports/1/link_layer=InfiniBand",
            "class/infiniband/mlx4_0/ports/2/link_layer=InfiniBand",
            "class/infiniband/mlx4_0/device/net/ib1/dev_port=1",
            "class/infiniband/other/fw_ver=1",
            "class/net/ib1/dev_port=1",
            "class/net/ib1/mtu=2044",
        ],
    );
    let found = json("--sysfs hca devices ib1");
    assert_eq!(found.as_array().unwrap().len(), 1);
    assert_eq!(found[0]["firmware"], "2.42.5000");
    assert_eq!(found[0]["ports"][0]["netdev"], Value::Null);
    assert_eq!(found[0]["ports"][1]["netdev_mtu"], 2044);
    expect("--sysfs hca devices ib0", b"", 3, "\"ib0\"");
}

#[test]
fn the_large_storm_gets_a_plan_that_is_labelled_as_a_model() {
    let arguments = "plan --hosts 64 --connections 10000 --packet-rate 1000";
    expect(PLAN, b"", 0, "Model, not a measurement");
    let plan = json(arguments);
    assert!(plan["given"]["retransmissions"].as_u64().unwrap() > 100_000);
    assert_eq!(plan["recommended"]["cm_response_timeout"], 22);
    assert_eq!(plan["recommended"]["requests"], 640_000);
    assert_eq!(plan["recommended"]["drain_s"], 640.0);
    assert_eq!(plan["recommended_paced"]["gave_up"], 0);
    assert!(plan["auto"]["requests"].as_u64().unwrap() < 650_000);
    assert_eq!(plan["auto_command"], "cmxctl set --pacing auto");
}

#[test]
fn a_plan_leads_with_pacing_auto_only_where_that_wins() {
    for (storm, advice) in [
        ("4 --packet-rate 200", "host:\n  cmxctl set --pacing auto\n"),
        // The last host hears nothing for a minute, and takes its peer for gone.
        ("4 --packet-rate 5", "Fixed timers beat pacing auto"),
        ("1000000 --packet-rate 1", "too long to predict pacing auto"),
    ] {
        let arguments = format!("plan --connections 100 --hosts {storm}");
        expect(&arguments, b"", 0, advice);
        let leads = json(&arguments)["auto_command"].is_string();
        assert_eq!(leads, advice.contains("cmxctl set"));
    }
}

#[test]
fn the_manual_and_the_completions_cover_the_options() {
    let dir = tree("man", &[]);
    expect("manual man", b"", 0, "");
    let page = |name| fs::read_to_string(dir.join(name)).unwrap();
    assert!(page("cmxctl.1").contains("Exit status"));
    assert!(page("cmxctl-rule-set.1").contains("destination"));
    expect("completions bash", b"", 0, "--packet-rate");
}
