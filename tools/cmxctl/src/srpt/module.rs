// SPDX-License-Identifier: GPL-2.0

//! Loads, configures and replaces the SRP target module.

use super::{access, lio, parameters, ports};
use crate::{
    error::{Kind, Result},
    kmod,
    settings::{
        field::{self, DEFAULT, IB_SRPT, SRPT_RS},
        Value, Values,
    },
    sysfs::{self, Sysfs},
    transaction::{self, Transaction},
};

/// Adds the module's name and its port to its `parameters`.
fn describe(sysfs: &Sysfs, module: &str, mut parameters: Values) -> Result<Values> {
    parameters.insert(field::MODULE, module.into());
    if sysfs.fabric().exists() {
        parameters.insert(
            field::RDMA_CM_PORT,
            sysfs::read(&sysfs.rdma_cm_port())?.into(),
        );
    }
    Ok(parameters)
}

/// Reads what is in force in the loaded `module`.
pub fn current(sysfs: &Sysfs, module: &str) -> Result<Values> {
    describe(sysfs, module, parameters::read(sysfs, module)?)
}

/// Like [`current`], but with `default` for each parameter that nobody has set.
pub fn chosen(sysfs: &Sysfs, module: &str) -> Result<Values> {
    describe(sysfs, module, parameters::chosen(sysfs, module)?)
}

/// Applies `wanted` to `module`, whole or not at all.
///
/// If that takes unloading the module that serves, it must be idle, and `wanted` must name one.
pub fn restore(sysfs: &Sysfs, module: &'static str, wanted: &Values) -> Result {
    let values = parameters::resolve(module, wanted)?;
    let Some(loaded) = sysfs.target_module() else {
        return transaction::atomically(|transaction| start(transaction, sysfs, module, &values));
    };
    let Some((value, conflict)) = conflict(sysfs, loaded, module, wanted, &values)? else {
        let mut values = values;
        values.retain(|key, _| wanted.contains_key(key));
        return transaction::atomically(|transaction| adjust(transaction, sysfs, module, &values));
    };
    kmod::find(module)?;
    let refusal_reason = match wanted.contains_key(field::MODULE) {
        true => refusal_reason(sysfs, loaded, module)?,
        false => Some("unload it, or name a module in [target] to have it replaced".into()),
    };
    if let Some(refusal_reason) = refusal_reason {
        return value.with_origin(Err(Kind::Refused.because(conflict).and(refusal_reason)));
    }
    let mut carried = chosen(sysfs, loaded)?;
    carried.extend(values);
    replace(sysfs, loaded, module, &carried)
}

/// Says why `restore` must not replace `loaded` with `module` by itself.
fn refusal_reason(sysfs: &Sysfs, loaded: &str, module: &str) -> Result<Option<String>> {
    let targets = lio::read(sysfs)?;
    let why = if in_use(&targets) {
        Some("initiators have sessions or reservations".into())
    } else if (loaded, module) == (SRPT_RS, IB_SRPT) {
        access::extra_access(&targets, &current(sysfs, loaded)?)?
    } else {
        unmatched_targets(sysfs, &targets)?.into_iter().next()
    };
    Ok(why.map(|why| match loaded == module {
        true => format!("{why}, so see to that first"),
        false => format!("{why}, so use `cmxctl target switch`"),
    }))
}

/// Describes each target that would match no port after a reload.
///
/// Both modules go on serving a port whose GID changes, but only while they stay loaded.
pub fn unmatched_targets(sysfs: &Sysfs, targets: &[lio::Target]) -> Result<Vec<String>> {
    let absent = ports::targets_without(sysfs, targets)?.into_iter();
    let lines = absent.map(|lio::Target { name, .. }| {
        format!("the target {name} would wait for its port, since none has that GID now")
    });
    Ok(lines.collect())
}

/// Finds a value of `wanted` that the `loaded` module cannot take, and says why.
fn conflict(
    sysfs: &Sysfs,
    loaded: &str,
    module: &str,
    wanted: &Values,
    values: &Values,
) -> Result<Option<(Value, String)>> {
    if loaded != module {
        let value = wanted.get(field::MODULE).cloned().unwrap_or(module.into());
        return Ok(Some((value, format!("{loaded} is loaded, not {module}"))));
    }
    let current = parameters::read(sysfs, module)?;
    for parameter in parameters::of(module).filter(|p| !p.writable && wanted.contains_key(p.key)) {
        let (key, value) = (parameter.key, &values[parameter.key]);
        let has = current.get(key).map(|value| value.text.as_str());
        if has != effective(sysfs, module, parameter, value).as_deref() {
            let has = has.unwrap_or("unset");
            let why = format!("{loaded} is loaded with {key} {has}, which is fixed at load time");
            return Ok(Some((value.clone(), why)));
        }
    }
    Ok(None)
}

/// Returns `value` as the loaded module would show it.
fn effective(
    sysfs: &Sysfs,
    module: &str,
    parameter: &parameters::Parameter,
    value: &Value,
) -> Option<String> {
    match value.text.as_str() {
        DEFAULT => parameter.default(sysfs, module),
        text => Some(text.into()),
    }
}

fn in_use(targets: &[lio::Target]) -> bool {
    (targets.iter().flat_map(|target| &target.groups)).any(|group| {
        group.acls.iter().any(|acl| acl.logged_in) || group.luns.iter().any(|lun| lun.registered)
    })
}

fn start<'a>(
    transaction: &mut Transaction<'a>,
    sysfs: &'a Sysfs,
    module: &'static str,
    values: &Values,
) -> Result {
    kmod::load(sysfs, module, &parameters::options(module, values))?;
    transaction.on_failure(move || kmod::unload(sysfs, module));
    set_port(transaction, sysfs, values)
}

/// Sets what can be changed while `module` is loaded.
fn adjust(
    transaction: &mut Transaction<'_>,
    sysfs: &Sysfs,
    module: &str,
    values: &Values,
) -> Result {
    for parameter in parameters::of(module).filter(|parameter| parameter.writable) {
        let Some(value) = values.get(parameter.key) else {
            continue;
        };
        if let Some(text) = effective(sysfs, module, parameter, value) {
            let origin = value.origin.clone();
            transaction.write(parameter.file(sysfs, module), &Value { text, origin })?;
        }
    }
    set_port(transaction, sysfs, values)
}

fn set_port(transaction: &mut Transaction<'_>, sysfs: &Sysfs, values: &Values) -> Result {
    let Some(port) = values.get(field::RDMA_CM_PORT) else {
        return Ok(());
    };
    if !sysfs.fabric().exists() {
        port.with_origin(transaction.make_dir(sysfs.fabric()))?;
    }
    transaction.write(sysfs.rdma_cm_port(), port)
}

/// Fails if `module` would refuse one of `targets`, for an ACL's name or for want of its port.
pub fn check_targets(sysfs: &Sysfs, module: &str, targets: &[lio::Target]) -> Result {
    if module == SRPT_RS {
        let groups = targets.iter().flat_map(|target| &target.groups);
        let mut acls = groups.flat_map(|group| &group.acls);
        return match acls.find(|acl| srp::names::Acl::parse(acl.name.as_bytes()).is_none()) {
            Some(lio::Acl { name, .. }) => Err(Kind::Refused.because(format!(
                "srpt_rs would refuse the ACL {name}, which no login can match; remove it"
            ))),
            None => Ok(()),
        };
    }
    match ports::targets_without(sysfs, targets)?.first() {
        Some(lio::Target { name, .. }) => Err(Kind::Refused.because(format!(
            "ib_srpt would refuse the target {name}, since no port has that GID now"
        ))),
        None => Ok(()),
    }
}

/// Moves the SRP targets from the loaded module `old` to `new`, or leaves them with `old`.
pub fn replace(sysfs: &Sysfs, old: &'static str, new: &'static str, values: &Values) -> Result {
    let values = parameters::resolve(new, values)?;
    let (before, targets) = (current(sysfs, old)?, lio::read(sysfs)?);
    check_targets(sysfs, new, &targets)?;
    transaction::atomically(|transaction| {
        transaction.on_failure(|| serve(sysfs, old, &before, &targets));
        stop(sysfs, old)?;
        transaction.on_failure(|| sysfs.target_module().map_or(Ok(()), |new| stop(sysfs, new)));
        serve(sysfs, new, &values, &targets)
    })
}

fn stop(sysfs: &Sysfs, module: &str) -> Result {
    if sysfs.fabric().exists() {
        lio::clear(sysfs)?;
        sysfs::remove_dir(&sysfs.fabric())?;
    }
    kmod::unload(sysfs, module)
}

/// Loads `module` and builds `targets`. It skips what exists, so a rollback can use it too.
fn serve(sysfs: &Sysfs, module: &str, values: &Values, targets: &[lio::Target]) -> Result {
    if !sysfs.module(module).exists() {
        kmod::load(sysfs, module, &parameters::options(module, values))?;
    }
    let port = values.get(field::RDMA_CM_PORT);
    if port.is_some() && !sysfs.fabric().exists() {
        sysfs::make_dir(&sysfs.fabric())?;
    }
    let built = lio::build(sysfs, targets);
    // Last, so that no initiator is turned away by a target that is half built.
    built.and(port.map_or(Ok(()), |port| {
        sysfs::write(&sysfs.rdma_cm_port(), &port.text)
    }))
}

/// Returns the module that `values` names, if any.
pub fn named(values: &Values) -> Option<&'static str> {
    field::module_name(&values.get(field::MODULE)?.text).ok()
}
