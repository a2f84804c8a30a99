// SPDX-License-Identifier: GPL-2.0

//! The settings file with its drop-ins: what they take, what `restore` would do, and `save`.

mod common;

use common::{cmxctl, command, expect, host, json, put, rule, run, tree, HOST_SETTINGS};
use serde_json::json;
use std::{fs, os::unix::fs::MetadataExt, path::Path};

/// What `restore --check` makes of a file, without the first three lines.
#[track_caller]
fn understood(file: &str) -> String {
    let (status, text) = cmxctl("restore --check -", file.as_bytes());
    assert_eq!(status, 0, "{text}");
    text.splitn(4, '\n').last().unwrap().into()
}

/// Every option of `command`, with a value that it takes.
fn options(command: &str) -> Vec<(String, &'static str)> {
    let help = cmxctl(&format!("{command} -h"), b"").1;
    let lines = help
        .lines()
        .filter_map(|line| line.trim().strip_prefix("--"));
    let options = lines.filter_map(|line| {
        let mut words = line.split_whitespace();
        let (name, placeholder) = (words.next()?, words.next()?);
        let value = match placeholder {
            _ if ["json", "sysfs"].contains(&name) => return None,
            "<DURATION>" if name.contains("rnr") => "'1ms'",
            "<DURATION>" => "'2s'",
            "<N>" | "<CODE>" | "<PORT[-PORT],...>" => "3",
            "<off|auto>" => "'auto'",
            "<NAME,...>" => "'eth0'",
            "<ADDRESS[/LENGTH],...>" => "'192.0.2.1'",
            _ => "true",
        };
        Some((name.into(), value))
    });
    options.collect()
}

#[test]
fn the_file_takes_every_option_under_its_name() {
    for (command, table) in [("set", "[host]"), ("rule set", "[rules.a]")] {
        let options = options(command);
        assert!(options.len() > 15, "{options:?}");
        for (name, value) in options {
            let is_condition =
                ["device", "port", "destination", "peer", "match-all"].contains(&&*name);
            let port = if command == "set" || is_condition {
                ""
            } else {
                "port = 1"
            };
            let [dashes, underscores] = [name.clone(), name.replace('-', "_")]
                .map(|name| understood(&format!("version = 2\n{table}\n{name} = {value}\n{port}")));
            assert!(
                dashes == underscores && dashes.contains(" = "),
                "{name}: {dashes}"
            );
        }
    }
}

#[test]
fn a_recipe_reads_as_on_the_command_line() {
    let file = "version = 2\n[rules.nvme]\nport = ['4420-4430', 8009]\ndevice = 'a, b'\n\
                give_up_after = '3s'\ndscp = 'AF31'\nack_timeout_code = 14\npacing = 'HOST'\n";
    let expected = "[rules.nvme]\ndevice = [\"a\", \"b\"]\nport = [\"4420-4430\", 8009]\n\
                    give_up_after = \"3s\"\npacing = \"host\"\n\
                    ack_timeout = 14 # 67.1 ms\ntos = 104 # DSCP 26\n";
    assert_eq!(understood(file), expected);
    for (more, message) in [
        ("tos = 4", "-:9: tos and dscp both set tos"),
        (
            "timeout = '1s'\ntimeout_code = 20",
            "both set cm_response_timeout",
        ),
        (
            "match_all = true",
            "-:2: in [rules.nvme], match_all cannot go",
        ),
    ] {
        expect(
            "restore --check -",
            format!("{file}{more}").as_bytes(),
            2,
            message,
        );
    }
}

#[test]
fn a_time_is_written_with_its_unit() {
    let file = "version = 2\n[host]\ndisconnect_timeout = '2s'\n[target]\ndead_peer_timeout = 45";
    let expected =
        "[host]\ndisconnect_timeout_ms = 2000\n\n[target]\ndead_peer_timeout = \"45s\"\n";
    assert_eq!(understood(file), expected);
}

#[test]
fn version_2_needs_match_all_for_a_rule_without_a_condition() {
    for keys in [
        "tos = 4",
        "port = 'any'",
        "peer = '::/0'",
        "port = '1-65535'",
        "match_all = false",
    ] {
        let file = |version| format!("version = {version}\n\n[rules.a]\n{keys}\n");
        let message = "-:3: rule \"a\" would match every connection";
        expect("restore --check -", file(2).as_bytes(), 2, message);
        assert!(understood(&file(1)).contains("match_all = true"));
    }
    understood("version = 2\n[rules.a]\nmatch_all = true\nport = 'any'");
}

#[test]
fn version_1_keeps_overlapping_rules_apart_and_no_others() {
    let old = include_str!("../../../selftests/cmxctl/saved-with-overlapping-rules.toml");
    let new = understood(old);
    let hosts = |rule: &str| {
        let table = new.split("[rules.").find(|table| table.starts_with(rule));
        let lines = table.unwrap().lines();
        Vec::from_iter(lines.filter_map(|line| line.strip_suffix(" = \"host\""))).join(" ")
    };
    assert_eq!(hosts("all"), "");
    assert_eq!(hosts("nvme"), "rnr_retry");
    assert_eq!(
        hosts("far"),
        "max_cm_retries pacing ack_timeout retry_count rnr_retry tos"
    );

    let apart = "version = 1\n[rules.a]\nport = 1\ntos = 4\n[rules.b]\nport = 2\nretries = 1\n";
    assert!(!understood(apart).contains("host"));
}

#[test]
fn a_file_that_is_too_large_is_refused_unread() {
    let dir = tree("large", &["settings.toml=version = 2"]);
    let file = fs::File::create(dir.join("huge.toml")).unwrap();
    file.set_len(1 << 40).unwrap();
    expect("restore --check large/huge.toml", b"", 2, "may have 4 MiB");
    fs::remove_dir_all(dir).unwrap();
}

#[test]
fn drop_ins_apply_key_by_key_in_the_order_of_their_names() {
    let dir = tree(
        "layers",
        &[
            "settings.toml=version = 2\n[host]\nretries = 1\ntos = 4\n[rules.a]\nport = 1\ntos = 4",
            "settings.d/20-late.toml=[host]\nretries = 3\n[rules.a]\ndscp = 2",
            "settings.d/10-early.toml=version = 2\n[host]\nretries = 2\n[rules.b]\nport = 2",
            "settings.d/30-empty.toml=# Nothing on this host.",
            "settings.d/.#20-late.toml=rubbish",
            "settings.d/20-late.toml.dpkg-old=rubbish",
        ],
    );
    let check = "restore --check layers/settings.toml";
    let merged =
        "max_cm_retries = 3\ntos = 4 # DSCP 1\n\n[rules.a]\nport = 1\ntos = 8 # DSCP 2\n\n\
                  [rules.b]\nport = 2\n";
    expect(check, b"", 0, merged);
    fs::remove_file(dir.join("settings.toml")).unwrap();
    expect(
        check,
        b"",
        2,
        "settings.d/20-late.toml:3: rule \"a\" would match",
    );
    put(&dir, &["settings.d/20-late.toml=[host]\nretries = 16"]);
    expect(check, b"", 2, "settings.d/20-late.toml:2: retries = 16");
}

#[test]
fn a_dry_run_lists_each_change() {
    let root = host("dry");
    put(&root.join(HOST_SETTINGS), &["retry_count=0"]);
    rule(&root, "kept", &["port=1", "tos=4"]);
    rule(&root, "old", &["port=2"]);
    let file = "version = 2\n[host]\npacing = 'auto'\n[rules.kept]\nport = 1\ndscp = 26\n\
                [rules.new]\nport = 3\nretries = 1";
    put(&root, &[&format!("settings.toml={file}")]);
    let expected = "host: pacing off -> auto\n\
                    host: retry_count 0 (1 try) -> inherit\n\
                    rule \"kept\": tos 4 (DSCP 1) -> 104 (DSCP 26)\n\
                    rule \"new\": add, with port 3, max_cm_retries 1 (2 tries)\n\
                    rule \"old\": remove\n";
    let dry_run = "--sysfs dry restore --dry-run dry/settings.toml";
    assert_eq!(cmxctl(dry_run, b""), (0, expected.into()));
    let expected = json!({
        "table": "rules", "rule": "kept", "action": "set", "setting": "tos", "from": 4, "to": 104,
        "text": "rule \"kept\": tos 4 (DSCP 1) -> 104 (DSCP 26)",
    });
    assert_eq!(json(dry_run)["changes"][2], expected);
    assert_eq!(
        json("--sysfs dry reset --dry-run")["changes"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

/// Saves the host in `root`, and returns the file and the remarks.
#[track_caller]
fn save(root: &Path) -> (String, String) {
    let (root, file) = (root.display(), root.join("settings.toml"));
    let (status, _, said) = run(
        &mut command(&format!("--sysfs {root} save {root}/settings.toml")),
        b"",
    );
    assert_eq!(status, 0, "{said}");
    (fs::read_to_string(file).unwrap_or_default(), said)
}

const EDITED: &str = r#"# Ours.
Version = 2

[Host] # the defaults
# Measured.
give-up-after = "3s"   # short
ack_timeout = "70ms"
DSCP = "AF31" # lossless
min_rnr_timer = 14 # 1.28 ms

# Storage.
[rules.nvme]
peer = '192.0.2.9/24'
port = [ 4420, 4421 ]  # both
"#;

fn edited_host(name: &str) -> std::path::PathBuf {
    let root = host(name);
    let files = [
        "give_up_after=3000",
        "ack_timeout=14",
        "tos=104",
        "min_rnr_timer=14",
    ];
    put(&root.join(HOST_SETTINGS), &files);
    rule(
        &root,
        "nvme",
        &["destination=192.0.2.0/24", "port=4420,4421"],
    );
    fs::write(root.join("settings.toml"), EDITED).unwrap();
    root
}

#[test]
fn saving_what_the_file_says_writes_nothing() {
    let root = edited_host("same");
    let inode = || fs::metadata(root.join("settings.toml")).unwrap().ino();
    for file in [
        EDITED.into(),
        EDITED.replace("= 2", "= 1").replace('\n', "\r\n"),
    ] {
        fs::write(root.join("settings.toml"), file).unwrap();
        let before = inode();
        assert_eq!(
            json("--sysfs same save same/settings.toml")["changed"],
            false
        );
        assert!(inode() == before && !root.join("settings.toml.old").exists());
    }
}

#[test]
fn saving_changes_only_the_lines_that_differ() {
    for (change, old, new) in [
        ("tos=40", "\"AF31\"", "10"),
        ("tos=inherit", "\"AF31\"", "\"inherit\""),
        ("ack_timeout=15", "70ms", "134.2ms"),
        ("min_rnr_timer=12", "14 # 1.28 ms", "12 # 640 us"),
        ("give_up_after=9220", "\"3s\"", "\"9.22s\""),
        ("give_up_after=inherit", "\"3s\"", "\"inherit\""),
        ("pacing=auto", "1.28 ms\n", "1.28 ms\npacing = \"auto\"\n"),
        (
            "tos=105",
            "DSCP = \"AF31\" # lossless\nmin_rnr_timer = 14 # 1.28 ms\n",
            "min_rnr_timer = 14 # 1.28 ms\ntos = 105 # lossless\n",
        ),
    ] {
        let root = edited_host("differs");
        put(&root.join(HOST_SETTINGS), &[change]);
        let (file, _) = save(&root);
        assert_eq!(file, EDITED.replace(old, new), "{change}");
        let dry_run = json("--sysfs differs restore --dry-run differs/settings.toml");
        assert_eq!(dry_run["changes"], json!([]), "{file}");
    }
}

#[test]
fn saving_over_any_layout_gives_the_settings_in_force() {
    let root = host("layouts");
    put(&root.join(HOST_SETTINGS), &["tos=8"]);
    rule(&root, "a", &["port=1", "ack_timeout=14"]);
    rule(&root, "b.c", &["tos=host"]);
    for file in [
        "version = 2\nhost.retries = 3 # kept\nrules.a.port = 2\nrules.gone.port = 3",
        "version = 2 # kept\nhost = { tos = 4 }\nrules = { a = { port = 2 }, gone = { port = 3 } }",
        "version = 2\n[rules] # kept\na = { match_all = true }",
        "version = 1 # kept\n[rules.a]\nport = 1\n[rules.'b.c']\ntos = 4",
        "version = 2\n[rules.a] # kept\ntos = 4",
        "version = 2\n[host]\nnonsense\n[target]\nrdma_cm_port = 1 # kept",
    ] {
        put(&root, &[&format!("settings.toml={file}")]);
        let (saved, _) = save(&root);
        assert!(
            saved.contains("# kept") && saved.contains("version = 2"),
            "{saved}"
        );
        let cm = saved
            .split("[target]\nrdma_cm_port = 1 # kept")
            .collect::<String>();
        let dry_run = cmxctl("--sysfs layouts restore --dry-run -", cm.as_bytes());
        assert_eq!(dry_run, (0, "Nothing to change.\n".into()), "{saved}");
    }
}

#[test]
fn saving_leaves_to_a_drop_in_what_that_sets() {
    let root = host("shared");
    let drop_in = "[host]\ndscp = 26\n[rules.nvme]\nport = 4420\nretries = 1\n";
    put(&root, &[&format!("settings.d/nvme.toml={drop_in}")]);
    put(&root.join(HOST_SETTINGS), &["tos=104"]);
    rule(&root, "nvme", &["port=4420", "max_cm_retries=1"]);
    assert_eq!(save(&root), (String::new(), String::new()));

    rule(
        &root,
        "nvme",
        &["port=4420", "max_cm_retries=2", "rnr_retry=3"],
    );
    let (file, said) = save(&root);
    assert!(
        file.ends_with("version = 2\n\n[rules.nvme]\nrnr_retry = 3\n"),
        "{file}"
    );
    assert!(
        said.contains("nvme.toml:5 has the last word") && said.lines().count() == 1,
        "{said}"
    );
    let now = fs::read_to_string(root.join("settings.d/nvme.toml")).unwrap();
    assert_eq!(now.trim_end(), drop_in.trim_end());
}
