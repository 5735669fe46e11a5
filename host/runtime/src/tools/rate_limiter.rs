//! Holds a group of tools to its concurrency and rate, over all runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::tools::Tool;

#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<String, Arc<Group>>>);

type Slots = (u16, Arc<Semaphore>);

#[derive(Default)]
struct Group {
    /// The tightest that any of its tools declares.
    bounds: Mutex<(Option<Slots>, Duration)>,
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
    /// Call it for every tool, before any call of it.
    pub fn register(&self, tool: &Tool) {
        let Some(name) = group_of(tool) else { return };
        let group = self.0.lock().entry(name.to_owned()).or_default().clone();
        let (slots, spacing) = &mut *group.bounds.lock();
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

    /// The permit is to be held for as long as the attempt.
    pub async fn wait(&self, tool: &Tool) -> Option<OwnedSemaphorePermit> {
        let name = group_of(tool)?;
        let group = self.0.lock().get(name)?.clone();
        let (slots, spacing) = group.bounds.lock().clone();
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
        let (tools, rate_limiter) = (
            [tool("a", Effects::default()), tool("b", Effects::default().rate(20.0))],
            RateLimiter::default(),
        );
        tools.iter().for_each(|tool| rate_limiter.register(tool));
        let origin = Instant::now();
        let start = async |tool| {
            rate_limiter.wait(tool).await;
            origin.elapsed().as_millis()
        };
        let starts = futures::future::join_all([0, 0, 1, 0].map(|at| start(&tools[at]))).await;
        // A slow machine can only make them later.
        assert!(
            starts.iter().zip([0, 50, 100, 150]).all(|(start, earliest)| *start >= earliest),
            "{starts:?}"
        );
    }
}
