// SPDX-License-Identifier: GPL-2.0

//! Connections as a table, or as one JSON object on a line each.

use super::connection::Connection;
use crate::{
    error::Result,
    output::{self, Output, Table},
    settings::codes,
    units::human,
};
use logic::settings::{Setting, SettingSet};
use serde_json::{json, Value};

pub fn to_json(connection: &Connection) -> Value {
    let details = connection.details.as_ref();
    let mut json = json!({
        "id": connection.id(),
        "side": connection.side.to_string(),
        "state": connection.state.map(|state| state.to_string()),
        "peer": connection.peer.address,
        "peer_port": connection.peer.port,
        "local": connection.local.address,
        "local_port": connection.local.port,
        "port": connection.port(),
        "device": connection.device,
        "program": connection.program,
        "pid": connection.pid,
        "qpn": connection.qpn,
        "netns": connection.netns(),
        "path_mtu": details.and_then(|details| details.path_mtu),
        "rule": details.and_then(|details| details.rule.as_ref()),
        "outdated": connection.is_outdated(),
    });
    for setting in SettingSet::QUEUE_PAIR.iter() {
        let value = details.and_then(|details| details.actual.get(setting));
        json[setting.name()] = value.into();
    }
    json
}

const HEADER: [&str; 7] = ["ID", "PROGRAM", "SIDE", "PEER", "PORT", "DEVICE", "STATE"];
const DETAILS_HEADER: [&str; 5] = ["MTU", "ACK TIMEOUT", "RETRIES", "TOS", "RULE"];

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn row(connection: &Connection) -> Vec<String> {
    let pid = (connection.pid).map_or(String::new(), |pid| format!("[{pid}]"));
    let mut cells = vec![
        connection.id().to_string(),
        or_dash(connection.program.as_ref()) + &pid,
        connection.side.to_string(),
        connection.peer.address.to_string(),
        connection.port().to_string(),
        connection.device.clone(),
        or_dash(connection.state),
    ];
    if let Some(details) = &connection.details {
        let ack_timeout = details
            .actual
            .get(Setting::AckTimeout)
            .map(|code| match code {
                0 => "never".into(),
                _ => or_dash(codes::time(Setting::AckTimeout, code).map(human)),
            });
        let mut rule = or_dash(details.rule.as_ref());
        if connection.is_outdated() == Some(true) {
            rule += " (outdated)";
        }
        cells.extend([
            or_dash(details.path_mtu),
            or_dash(ack_timeout),
            or_dash(details.actual.get(Setting::RetryCount)),
            or_dash(details.actual.get(Setting::Tos)),
            rule,
        ]);
    }
    cells
}

/// Prints `connections`. As JSON, each is what `to_json` makes of it and of its position.
pub fn print(
    output: Output,
    connections: &[Connection],
    to_json: impl Fn(usize, &Connection) -> Value,
) -> Result {
    let text = match connections.first() {
        None => String::new(),
        Some(_) if output.json => (connections.iter().enumerate())
            .map(|(at, connection)| to_json(at, connection).to_string() + "\n")
            .collect(),
        Some(first) => {
            let more = first.details.as_ref().map_or(&[][..], |_| &DETAILS_HEADER);
            let mut header = [&HEADER, more].concat();
            // Addresses mean something else in each namespace.
            let has_netns = connections.iter().any(|one| one.netns().is_some());
            if has_netns {
                header.insert(1, "NETNS");
            }
            let mut table = Table::new(&header);
            for connection in connections {
                let mut cells = row(connection);
                if has_netns {
                    cells.insert(1, or_dash(connection.netns()));
                }
                table.row(cells);
            }
            table.to_string()
        }
    };
    output::print(text.as_bytes())
}
