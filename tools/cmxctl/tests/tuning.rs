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
        (
            "tos = 0x6a",
            "give_up_after = 600",
            "-:7: give_up_after = 600",
        ),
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
        ("--give-up-after 100ms", "400..150000000 (in milliseconds)"),
        ("--give-up-after 3s --retries 2", "cannot be used with"),
        ("--give-up-after 3s --timeout 1s", "cannot be used with"),
    ] {
        for command in ["set", "rule set a --port 1"] {
            let line = format!("--sysfs absent {command} {options}");
            expect(&line, b"", 2, message);
        }
    }
    for option in ["--timeout", "--retries", "--pacing"] {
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

#[test]
fn giving_up_and_timers_by_hand_replace_each_other() {
    let root = host("replace");
    let timers = [
        "cm_response_timeout=14",
        "max_cm_retries=4",
        "cm_timers=14 4",
    ];
    put(&root.join(HOST_SETTINGS), &timers);
    let set = json("--sysfs replace set --give-up-after 1min");
    assert_eq!(
        (&set["max_cm_retries"], &set["give_up_ms"]),
        (&15.into(), &60_000.into())
    );
    expect("--sysfs replace status", b"", 0, "has been silent for 60 s");
    expect(
        "--sysfs replace save -",
        b"",
        0,
        "give_up_after = \"60s\"\n",
    );

    rule(&root, "patient", &["port=1", "max_cm_retries=14"]);
    rule(&root, "paced", &["port=2", "pacing=auto"]);
    rule(&root, "shielded", &["port=3", "max_cm_retries=host"]);
    rule(&root, "quick", &["port=1-4", "give_up_after=500"]);
    for (port, give_up_ms) in [(1, 15 * 4608), (2, 500), (3, 60_000), (5, 60_000)] {
        let found = json(&format!(
            "--sysfs replace rule match --peer 192.0.2.7 --port {port}"
        ));
        assert_eq!(found["give_up_ms"], give_up_ms, "{port}");
    }

    let set = json("--sysfs replace set --timeout-code 20 --retries 15");
    assert_eq!(set["give_up_ms"], 73_728);
    json("--sysfs replace set --give-up-after 3s");
    let old_file = b"version = 1\n[host]\nmax_cm_retries = 15\n";
    expect(
        "--sysfs replace restore --dry-run -",
        old_file,
        0,
        "give_up_after 3000 (3 s) -> inherit",
    );
}

#[test]
fn an_nvme_controller_that_would_go_sooner_is_named() {
    let root = host("nvme");
    for (name, transport, port, loss) in [
        ("nvme0", "rdma", 4420, "600"),
        ("nvme1", "rdma", 4420, "off"),
        ("nvme2", "tcp", 4420, "600"),
        ("nvme3", "rdma", 4421, "60"),
    ] {
        let files = [
            &format!("transport={transport}"),
            &format!("address=traddr=192.0.2.7,trsvcid={port}"),
            &format!("ctrl_loss_tmo={loss}"),
            "reconnect_delay=10",
        ];
        put(&root.join("class/nvme").join(name), &files);
    }
    put(&root.join(HOST_SETTINGS), &["cm_timers=20 15"]);
    rule(&root, "storage", &["port=4420"]);
    let named = |line: &str| {
        let text = cmxctl(&format!("--sysfs nvme {line}"), b"").1;
        let names = text.split("NVMe controller ").skip(1);
        Vec::from_iter(names.map(|rest| &rest[..5])).join(" ")
    };
    for (line, expected) in [
        ("doctor", ""),
        ("rule set storage --give-up-after 3s", "nvme0"),
        ("doctor", "nvme0"),
        ("set --pacing auto", ""),
        ("set --retries 3", "nvme0 nvme3"),
        ("rule set storage --give-up-after 2min", ""),
        ("set --give-up-after 3s", "nvme3"),
        ("rule set storage --give-up-after inherit", "nvme0"),
    ] {
        assert_eq!(named(line), expected, "{line}");
    }
    for part in [
        "13 min of silence, where the stock kernel takes 83.7 min",
        "--ctrl-loss-tmo -1",
    ] {
        expect("--sysfs nvme set --give-up-after 3s", b"", 0, part);
    }
}
