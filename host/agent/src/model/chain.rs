//! Retries, and falling back from one provider to the next.

use std::sync::Arc;
use std::time::Duration;

use toolcell_runtime::Secrets;

use super::{Model, ModelError, Remedy, Reply, Request};
use crate::Event;

const MAX_RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Where another provider is at hand, waiting is worth less.
const MAX_RETRIES_WITH_FALLBACK: u32 = 1;
const LONGEST_PAUSE_WITH_FALLBACK: Duration = Duration::from_secs(10);

/// For one answer. It stays with the fallback that worked, whose cache is then warm.
pub struct Chain<'a> {
    pub models: &'a [Arc<dyn Model>],
    pub secrets: &'a Secrets,
    pub on_event: &'a (dyn Fn(Event<'_>) + Sync),
}

impl Chain<'_> {
    pub async fn reply(
        &mut self,
        request: &Request<'_>,
        on_text: &(dyn Fn(&str) + Sync),
    ) -> Result<Reply, ModelError> {
        let mut retries = 0;
        loop {
            let (model, fallbacks) = self.models.split_first().expect("an agent has a model");
            let ModelError { remedy, message } = match model.reply(request, on_text).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let message = format!(
                "{}: {}",
                model.name(),
                toolcell_runtime::clip(&self.secrets.mask(&message).0, 1000)
            );
            let (most, longest) = match fallbacks {
                [] => (MAX_RETRIES, LONGEST_PAUSE),
                _ => (MAX_RETRIES_WITH_FALLBACK, LONGEST_PAUSE_WITH_FALLBACK),
            };
            match (remedy, fallbacks.first()) {
                (Remedy::Retry(asked), _)
                    if retries < most && asked.is_none_or(|it| it <= longest) =>
                {
                    let pause = asked.unwrap_or(
                        FIRST_PAUSE.mul_f64(rand::random_range(0.75..1.0)) * 2u32.pow(retries),
                    );
                    (self.on_event)(Event::Notice(&format!(
                        "{message}; trying again in {:.1} s",
                        pause.as_secs_f64()
                    )));
                    tokio::time::sleep(pause).await;
                    retries += 1;
                }
                (Remedy::Retry(_) | Remedy::AnotherProvider, Some(next)) => {
                    (self.on_event)(Event::Notice(&format!(
                        "{message}; going on with {}",
                        next.name()
                    )));
                    (self.models, retries) = (fallbacks, 0);
                }
                (Remedy::Retry(Some(wait)), None) => {
                    return Err(ModelError {
                        remedy,
                        message: format!("{message}; it asks to wait {} s", wait.as_secs()),
                    });
                }
                _ => return Err(ModelError { remedy, message }),
            }
        }
    }
}
