//! Measures the memory of a browser's processes.

use std::time::Duration;

use serde_json::json;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::cdp::{BROWSER, Connection};

pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// Completes once the browser's processes together have more than `max_bytes`.
pub async fn exceeded(cdp: &Connection, max_bytes: u64) {
    let mut ids = Vec::new();
    loop {
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        // If a page keeps the browser too busy to answer, the processes known so far are measured.
        let listing = cdp.call(BROWSER, "SystemInfo.getProcessInfo", json!({}));
        if let Ok(Ok(listed)) = tokio::time::timeout(4 * SAMPLE_INTERVAL, listing).await {
            let processes = listed["processInfo"].as_array().into_iter().flatten();
            ids = processes.filter_map(|process| process["id"].as_u64()).collect();
        }
        let bytes_of = |id: &u64| own_bytes(*id).or_else(|| resident_bytes(*id));
        if ids.iter().filter_map(bytes_of).sum::<u64>() > max_bytes {
            return;
        }
    }
}

/// Returns a Linux process's memory without its code, which all of Chromium's processes share.
fn own_bytes(id: u64) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kibibytes = |line: &str| {
        let (name, value) = line.strip_suffix(" kB")?.split_once(':')?;
        value
            .trim()
            .parse::<u64>()
            .ok()
            .filter(|_| ["RssAnon", "RssShmem", "VmSwap"].contains(&name))
    };
    status.lines().filter_map(kibibytes).reduce(u64::saturating_add).map(|total| total << 10)
}

fn resident_bytes(id: u64) -> Option<u64> {
    let (id, mut system) = (Pid::from_u32(id.try_into().ok()?), System::new().ok()?);
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, memory);
    Some(system.process(id)?.memory())
}
