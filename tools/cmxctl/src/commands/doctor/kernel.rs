// SPDX-License-Identifier: GPL-2.0

//! Checks of the running kernel, and of those that are installed.

use super::finding::{
    Finding, Host,
    Severity::{Problem, Warning},
};
use crate::{
    error::Result,
    record::ring::Ring,
    sysfs::{self, optional},
};
use std::path::{Path, PathBuf};

pub fn module(host: &Host<'_>) -> Result<Vec<Finding>> {
    let finding = if host.sysfs.require_module("rdma_cmx").is_err() {
        let command = match host.is_saved {
            true => "cmxctl restore",
            false => "modprobe rdma_cmx",
        };
        Problem.that(
            "rdma_cmx is not loaded, so no setting is in force.",
            format!("Run `{command}`."),
        )
    } else if !host.sysfs.host_settings().exists() {
        Problem.that(
            "configfs is not mounted, so the settings cannot be reached.",
            format!(
                "Run `mount -t configfs none {}`.",
                host.sysfs.configfs().display()
            ),
        )
    } else {
        return host.sysfs.require_settings().map(|()| Vec::new());
    };
    Ok(vec![finding])
}

pub fn hooks(host: &Host<'_>) -> Result<Vec<Finding>> {
    let is_off = |file: &PathBuf| optional(file).as_deref() == Some("0");
    let mut findings = Vec::new();
    let kprobes = host.sysfs.debugfs().join("kprobes/enabled");
    if is_off(&kprobes) {
        findings.push(Problem.that(
            "Kprobes are switched off, so the CM timers of the host and of the rules do nothing.",
            format!("Run `echo 1 >{}`.", kprobes.display()),
        ));
    }
    if is_off(&host.root.join("proc/sys/kernel/ftrace_enabled")) {
        findings.push(Problem.that(
            "kernel.ftrace_enabled is 0, so hooks either do nothing or cannot be armed.",
            "Run `sysctl kernel.ftrace_enabled=1`, and take it out of /etc/sysctl.d.",
        ));
    }
    Ok(findings)
}

pub fn record(host: &Host<'_>) -> Result<Vec<Finding>> {
    let ring = Ring::new(host.sysfs);
    if !ring.is_on() || ring.is_listening()? {
        return Ok(Vec::new());
    }
    Ok(vec![Problem.that(
        "The record is on but its trace event is not, so it only counts, and keeps no entry.",
        "Run `cmxctl record on`.",
    )])
}

fn has_our_module(modules_dep: &str) -> bool {
    let files = modules_dep
        .lines()
        .filter_map(|line| line.split(':').next());
    let mut names = files.filter_map(|file| Path::new(file).file_name()?.to_str());
    names.any(|name| name.starts_with("rdma_cmx.ko"))
}

pub fn dkms(host: &Host<'_>) -> Result<Vec<Finding>> {
    let (mut findings, kernels) = (Vec::new(), host.root.join("lib/modules"));
    if !host.root.join("var/lib/dkms/rdma-cmx").exists() {
        return Ok(findings);
    }
    for release in sysfs::list(&kernels)? {
        let dir = kernels.join(&release);
        // A kernel that was removed may leave its directory, but not this one in it.
        let is_installed = dir.join("kernel").exists();
        if is_installed && !optional(&dir.join("modules.dep")).is_some_and(|t| has_our_module(&t)) {
            findings.push(Warning.that(
                format!(
                    "DKMS has built nothing for kernel {release}, so no setting applies there."
                ),
                format!("Run `dkms autoinstall -k {release}`, which says what is missing."),
            ));
        }
    }
    Ok(findings)
}
