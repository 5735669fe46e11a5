//! The memory that a live sandbox costs while it waits for a tool.

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::{Cell, Error, Tool};

pub const SANDBOXES: usize = 100;

/// Returns the private memory that each idle sandbox adds, or `None` on a system that does not
/// report private memory.
pub async fn bytes_per_idle_sandbox(home: &std::path::Path) -> Result<Option<u64>, Error> {
    let everyone = Arc::new(Barrier::new(SANDBOXES + 1));
    let barrier = everyone.clone();
    let wait = Tool::from_schema("wait", "Waits.", json!({"type": "object"}), move |_| {
        let barrier = barrier.clone();
        async move {
            // The first wait says that this sandbox is idle, and the second holds it until the
            // memory has been measured.
            barrier.wait().await;
            barrier.wait().await;
            Ok(Value::Null)
        }
    });
    let cell = Cell::builder().home(home).tool(wait.read_only()).build()?;
    cell.run("pass").await?;

    let before = private_bytes();
    let runs = try_join_all((0..SANDBOXES).map(|_| async {
        let result = cell.run(include_str!("idle.py")).await?;
        result.error.map_or(Ok(()), |error| Err(Error::failed(error)))
    }));
    let measure = async {
        everyone.wait().await;
        let during = private_bytes();
        everyone.wait().await;
        Ok(during)
    };
    let (_, during) = tokio::try_join!(runs, measure)?;
    Ok(during.zip(before).map(|(during, before)| during.saturating_sub(before) / SANDBOXES as u64))
}

/// Returns this process's private memory. Its resident size would count the snapshot's shared pages
/// once for every sandbox.
fn private_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = |field: &str| -> Option<u64> {
        status
            .lines()
            .find_map(|line| line.strip_prefix(field))?
            .trim()
            .strip_suffix(" kB")?
            .parse()
            .ok()
    };
    Some((kibibytes("RssAnon:")? + kibibytes("VmPTE:")?) * 1024)
}
