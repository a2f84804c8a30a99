// SPDX-License-Identifier: GPL-2.0

//! Pacing, the transport settings and lists, in the file, as options and in the status.

mod common;

use common::{cmxctl, command, expect, host, json, put, rule, run, HOST_SETTINGS};

const TYPED: &str = r#"version = 1
[host]
pacing = "Auto"
ack_timeout = "70 ms"
retry_count = "inherit"
min_rnr_timer = "1.3ms"
tos = 0x6a
record = true
[rules.nvme]
port = [4420, "4421", 4420]
destination = "192.0.2.9/24, 2001:DB8::1"
pacing = "off"
rnr_retry = 0
"#;

const UNDERSTOOD: &str = r#"
[host]
pacing = "auto"
ack_timeout = 14 # 67.1 ms
retry_count = "inherit"
min_rnr_timer = 14 # 1.28 ms
tos = 106 # DSCP 26, ECN 2
record = true

[rules.nvme]
port = [4420, 4421]
destination = ["192.0.2.0/24", "2001:db8::1"]
pacing = "off"
rnr_retry = 0
"#;

#[test]
fn the_file_takes_durations_and_lists() {
    let (status, text) = cmxctl("restore --check -", TYPED.as_bytes());
    assert!(status == 0 && text.ends_with(UNDERSTOOD), "{text}");
    assert_eq!(cmxctl("restore --check -", text.as_bytes()).1, text);
    for (old, new, message) in [
        ("\"70 ms\"", "0", "-:4: ack_timeout = 0: 0 would never"),
        ("\"70 ms\"", "70", "(a code), a duration such as 70ms"),
        ("retry = 0", "retry = 7", "7 would never give up"),
        ("\"Auto\"", "\"inherit\"", "expected off or auto"),
        ("4420]", "\"any\"]", "-:10: port"),
        ("4420]", "1, 2, 3, 4, 5, 6, 7]", "a list holds 8 values"),
        ("[4420, \"4421\", 4420]", "[]", "the value is empty"),
        ("0x6a", "[1]", "tos takes one value"),
    ] {
        let text = TYPED.replace(old, new);
        expect("restore --check -", text.as_bytes(), 2, message);
    }
}

#[test]
fn a_wrong_option_is_named_with_what_would_do() {
    for (options, message) in [
        ("--ack-timeout 14", "-code 14, which means 67.1 ms"),
        ("--ack-timeout 0s", "cannot be turned off"),
        ("--min-rnr-timer 1s", "the wire holds is 655.4 ms"),
        ("--retry-count 7", "never give up on soft-RoCE"),
        ("--dscp 64", "expected 0..63"),
        ("--dscp 1 --tos 4", "cannot be used with"),
        ("--give-up-after 100ms", "can give up after 513 ms"),
        ("--give-up-after 3s --retries 2", "cannot be used with"),
        ("--give-up-after 3s --timeout 1s", "cannot be used with"),
    ] {
        for command in ["set", "rule set a --port 1"] {
            let line = format!("--sysfs absent {command} {options}");
            expect(&line, b"", 2, message);
        }
    }
    for option in ["--give-up-after", "--timeout", "--retries", "--pacing"] {
        let line = |command| format!("--sysfs absent {command} {option} inherit");
        expect(&line("set"), b"", 2, "invalid value");
        expect(&line("rule set a"), b"", 3, "is not loaded");
    }
}

#[test]
fn the_status_gives_times_with_what_a_rule_inherits() {
    let root = host("times");
    put(&root.join(HOST_SETTINGS), &["ack_timeout=14"]);
    put(&root, &["class/infiniband/siw0/node_type=4: RNIC"]);
    rule(&root, "a", &["retry_count=2", "tos=104", "adapter=any"]);
    rule(&root, "b", &["device=gone", "adapter="]);
    for part in [
        "dead link fails after 537 ms",
        "set --retry-count",
        "iWARP ignores ack_timeout.",
        "202 ms     1     retry_count 2 (3 tries), tos 104 (DSCP 26)",
        "gone    absent",
    ] {
        expect("--sysfs times status", b"", 0, part);
    }
    let rules = json("--sysfs times rule list");
    assert_eq!(rules[0]["dead_link_ms"], 202);
    assert!(rules[1]["adapter"].is_null());
}

#[test]
fn a_renamed_adapter_is_saved_under_its_present_name() {
    let root = host("renamed");
    let netdev = "class/infiniband/rocep1/ports/1/gid_attrs/ndevs/0=eth0";
    put(&root, &[netdev]);
    rule(&root, "a", &["device=rxe0", "adapter=rocep1"]);
    rule(&root, "b", &["device=eth0", "adapter=rocep1"]);
    rule(&root, "c", &["device=later", "adapter="]);
    let (status, file, said) = run(&mut command("--sysfs renamed save -"), b"");
    let devices = file.lines().filter_map(|l| l.strip_prefix("device = "));
    assert_eq!(devices.collect::<String>(), r#""rocep1""eth0""later""#);
    assert!(status == 0 && said.contains("Rule \"a\" names rxe0"));
    assert_eq!(said.lines().count(), 1);
}
