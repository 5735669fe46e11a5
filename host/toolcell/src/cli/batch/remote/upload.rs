//! Sends the jobs that have no result yet to an open batch, in parts.

use std::path::Path;

use reqwest::Method;
use serde_json::value::to_raw_value;
use toolcell_store::Entered;
use toolcell_store::queue::BatchView;

use super::Remote;
use crate::Error;
use crate::batch::lines::{Line, Source};

const MAX_PART_JOBS: usize = 5000;
/// A part is sent before a job would take it past this size.
const MAX_PART_BYTES: usize = 2 << 20;

impl Remote {
    /// Returns the batch as it is once it has its last part. A job's `file` starts from `folder`.
    pub(super) async fn upload(
        &mut self,
        batch: &str,
        source: Source,
        folder: &Path,
    ) -> Result<BatchView, Error> {
        let mut lines = source.read();
        let (mut first, mut part, mut part_bytes) = (0, Vec::new(), 0);
        while let Some(line) = lines.recv().await {
            let Some(job) = self.job_to_send(line?, folder)? else { continue };
            let is_full = part.len() == MAX_PART_JOBS || part_bytes + job.len() > MAX_PART_BYTES;
            if is_full && !part.is_empty() {
                self.send_part(batch, first, &part, true).await?;
                first += std::mem::take(&mut part).len();
                part_bytes = 0;
            }
            part_bytes += job.len();
            part.push(job);
        }
        self.send_part(batch, first, &part, false).await
    }

    async fn send_part(
        &self,
        batch: &str,
        first: usize,
        jobs: &[String],
        has_more: bool,
    ) -> Result<BatchView, Error> {
        let body = format!(r#"{{"first":{first},"more":{has_more},"jobs":[{}]}}"#, jobs.join(","));
        Ok(self.client.json(Method::POST, &format!("/{batch}/jobs"), &body).await?)
    }

    /// Returns a line's job as JSON, unless the line is refused, or the job has or now gets a result.
    fn job_to_send(&mut self, line: Line, folder: &Path) -> Result<Option<String>, Error> {
        let Line { number, job, bytes } = line;
        let collected = &mut self.collected;
        let job = match job {
            Ok(job) => job,
            Err(why) => {
                collected.display.refuse(number, why);
                return Ok(None);
            }
        };
        let is_dry_run = self.limits["dry_run"] == true || job.asks_for_dry_run();
        match collected.index.enter(&job.name(), number).map_err(Error::failed)? {
            Entered::New => match job.for_server(&bytes, folder) {
                Ok(json) => return Ok(Some(json)),
                Err(why) => {
                    collected.display.tell(&why);
                    let line =
                        to_raw_value(&job.refusal(why, is_dry_run)).map_err(Error::failed)?;
                    collected
                        .add(&line, &serde_json::from_str(line.get()).map_err(Error::failed)?)?;
                }
            },
            Entered::Finished { is_dry_run: true } if !is_dry_run => {
                return Err(job.has_only_dry_result());
            }
            Entered::Finished { .. } => {}
            Entered::Duplicate(first) => {
                let why = format!("duplicate id {}, which line {first} has", job.id());
                collected.display.refuse(number, why);
            }
        }
        Ok(None)
    }
}
