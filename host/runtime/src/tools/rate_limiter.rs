//! Limits the concurrency and the rate of each group of tools, over all runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::tools::Tool;

#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<String, Arc<Group>>>);

/// The tightest limits that any tool of a group declares.
#[derive(Clone, Default)]
struct GroupLimits {
    /// The most calls at once, and a semaphore with that many permits.
    slots: Option<(u16, Arc<Semaphore>)>,
    /// The least time between the starts of two calls.
    spacing: Duration,
}

#[derive(Default)]
struct Group {
    limits: Mutex<GroupLimits>,
    last_start: tokio::sync::Mutex<Option<Instant>>,
}

fn group_of(tool: &Tool) -> Option<&str> {
    let effects = &tool.effects;
    effects
        .group
        .as_deref()
        .or((effects.concurrency.is_some() || effects.rate.is_some()).then_some(&tool.name))
}

impl RateLimiter {
    /// Adds a tool's limits to those of its group. Every tool must be registered before it is
    /// called.
    pub fn register(&self, tool: &Tool) {
        let Some(name) = group_of(tool) else { return };
        let group = self.0.lock().entry(name.to_owned()).or_default().clone();
        let GroupLimits { slots, spacing } = &mut *group.limits.lock();
        if let Some(most) = tool.effects.concurrency.map(u16::from)
            && slots.as_ref().is_none_or(|(known, _)| most < *known)
        {
            *slots = Some((most, Arc::new(Semaphore::new(most.into()))));
        }
        *spacing = tool
            .effects
            .rate
            .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate))
            .max(*spacing);
    }

    /// Waits until the tool's group has room for a call. The caller must hold the permit for as
    /// long as the attempt lasts.
    pub async fn wait(&self, tool: &Tool) -> Option<OwnedSemaphorePermit> {
        let name = group_of(tool)?;
        let group = self.0.lock().get(name)?.clone();
        let GroupLimits { slots, spacing } = group.limits.lock().clone();
        let permit = match slots {
            Some((_, slots)) => slots.acquire_owned().await.ok(),
            None => None,
        };
        // A call that is cancelled while it waits has used none of the rate.
        let mut last_start = group.last_start.lock().await;
        if let Some(next) =
            last_start.map(|last| last + spacing).filter(|next| *next > Instant::now())
        {
            tokio::time::sleep_until(next).await;
        }
        *last_start = Some(Instant::now());
        permit
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::Effects;

    #[tokio::test]
    async fn a_group_keeps_the_rate_that_any_of_its_tools_declares() {
        let tool = |name, effects: Effects| {
            Tool::new(name, "", |(): ()| async { Ok(()) }).effects(effects.group("shop"))
        };
        let tools = [tool("a", Effects::default()), tool("b", Effects::default().rate(20.0))];
        let rate_limiter = RateLimiter::default();
        for tool in &tools {
            rate_limiter.register(tool);
        }
        let origin = Instant::now();
        let start = async |tool| {
            rate_limiter.wait(tool).await;
            origin.elapsed().as_millis()
        };
        let starts = futures::future::join_all([0, 0, 1, 0].map(|at| start(&tools[at]))).await;
        // Only the earliest times are checked, since a slow machine can delay any start.
        assert!(
            starts.iter().zip([0, 50, 100, 150]).all(|(start, earliest)| *start >= earliest),
            "{starts:?}"
        );
    }
}
