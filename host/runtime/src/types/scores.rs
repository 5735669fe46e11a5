//! Counts the verdicts of a batch's graded jobs, and estimates pass@k from them.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde_json::{Map, Value, json};

use crate::types::Verdict;
use crate::util::word;

const USUAL_KS: [u64; 4] = [1, 5, 10, 100];

#[derive(Default)]
pub struct Scores {
    verdicts: BTreeMap<String, u64>,
    /// The graded jobs that have no verdict. They count for no task, since the fault was not theirs.
    pub without_verdict: u64,
    /// The graded jobs that have a verdict other than `passed`.
    pub not_passed: u64,
    tasks: HashMap<String, Samples>,
}

#[derive(Default)]
struct Samples {
    total: u64,
    passed: u64,
}

impl Scores {
    pub fn count(&mut self, task: &str, verdict: Option<Verdict>) {
        let Some(verdict) = verdict else {
            self.without_verdict += 1;
            return;
        };
        *self.verdicts.entry(word(verdict)).or_default() += 1;
        let samples = self.tasks.entry(task.to_owned()).or_default();
        samples.total += 1;
        samples.passed += u64::from(verdict == Verdict::Passed);
        self.not_passed += u64::from(verdict != Verdict::Passed);
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.without_verdict == 0
    }

    /// Returns the chance that at least one of `k` solutions of a task passes, averaged over the
    /// tasks. This is the unbiased estimate of Chen et al. (2021), which needs `k` for each task.
    pub fn pass_at(&self, k: u64) -> Option<f64> {
        let of_task = |&Samples { total, passed }: &Samples| {
            let all_fail = (0..k).map(|drawn| {
                (total - passed).saturating_sub(drawn) as f64 / (total - drawn) as f64
            });
            (total >= k).then(|| 1.0 - all_fail.product::<f64>())
        };
        let sum: f64 = self.tasks.values().map(of_task).sum::<Option<_>>()?;
        (k > 0 && !self.tasks.is_empty()).then(|| sum / self.tasks.len() as f64)
    }

    fn usual_estimates(&self) -> impl Iterator<Item = (u64, f64)> {
        USUAL_KS.into_iter().filter_map(|k| Some((k, self.pass_at(k)?)))
    }

    pub fn to_json(&self) -> Value {
        let estimates =
            self.usual_estimates().map(|(k, estimate)| (k.to_string(), json!(estimate)));
        json!({
            "verdicts": self.verdicts,
            "without_verdict": self.without_verdict,
            "tasks": self.tasks.len(),
            "pass_at": Map::from_iter(estimates),
        })
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts =
            Vec::from_iter(self.verdicts.iter().map(|(name, count)| format!("{count} {name}")));
        parts.extend(
            (self.without_verdict > 0)
                .then(|| format!("{} without a verdict", self.without_verdict)),
        );
        let tasks = self.tasks.len();
        write!(
            formatter,
            "{}; {tasks} {}",
            parts.join(", "),
            if tasks == 1 { "task" } else { "tasks" }
        )?;
        let mut estimates = self.usual_estimates();
        estimates.try_for_each(|(k, estimate)| write!(formatter, ", pass@{k} {estimate:.4}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pass_at_k_is_the_mean_of_each_tasks_estimate() {
        let mut scores = Scores::default();
        for sample in 0..5 {
            scores.count("a", Some(if sample < 2 { Verdict::Passed } else { Verdict::Wrong }));
            scores.count("b", Some(Verdict::Timeout));
        }
        scores.count("c", None);
        assert!((scores.pass_at(2).unwrap() - 0.7 / 2.0).abs() < 1e-12);
        assert_eq!(scores.pass_at(6), None);
        assert_eq!(
            scores.to_string(),
            "2 passed, 5 timeout, 3 wrong, 1 without a verdict; 2 tasks, pass@1 0.2000, pass@5 0.5000"
        );
    }
}
