//! Notices when the model goes round in circles. It looks only at the stored messages, so a resumed
//! task is judged as if it had never stopped.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::{Message, ToolCall};

/// The longest cycle that is noticed, in turns.
const MAX_CYCLE_TURNS: usize = 4;
/// The model is warned when it has been round a cycle this often, and stopped after one more time.
const MAX_ROUNDS: usize = 3;
/// The loop stops when the same call has failed with the same text in this many turns.
const MAX_SAME_FAILURES: usize = 3;

pub const WARNING: &str = "You have made the same calls 3 times, with the same results. Do something \
    else, or answer with what you have. One more time ends your work.";

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fine,
    Warn,
    Loop(String),
    RepeatedFailure(String),
}

/// A call, and its result.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Exchange<'a> {
    tool: &'a str,
    arguments: String,
    result: String,
    has_failed: bool,
}

/// Takes out of a result what differs each time although nothing has changed: the ids of runs and
/// conversations, and a child's count of tokens.
fn steady_part(result: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|"usage":\{"input_tokens"[^}]*\}"#)
            .expect("the pattern is valid")
    });
    VARYING
        .replace_all(result, |found: &regex::Captures<'_>| {
            // A script may list ids of its own, and a new one there is progress.
            let before = &result[..found.get_match().start()];
            let is_ours = found[0].starts_with('"')
                || ["run ", "files ", "apply ", "\"conversation_id\":\""]
                    .iter()
                    .any(|start| before.ends_with(start));
            if is_ours { String::new() } else { found[0].to_owned() }
        })
        .into_owned()
}

/// Returns the last `count` turns that had calls, newest first.
fn latest_turns(messages: &[Message], count: usize) -> Vec<BTreeSet<Exchange<'_>>> {
    let replies =
        messages.iter().enumerate().rev().filter(|(_, message)| !message.calls().is_empty());
    let turn = |(number, reply): (usize, _)| {
        let pairs = Message::calls(reply).iter().zip(&messages[number + 1..]);
        BTreeSet::from_iter(pairs.map(|(ToolCall { tool, arguments, .. }, result)| {
            let mut arguments = arguments.clone();
            arguments.sort_all_objects();
            Exchange {
                tool,
                arguments: arguments.to_string(),
                result: steady_part(result.text()),
                has_failed: matches!(result, Message::Tool { has_failed: true, .. }),
            }
        }))
    };
    replies.take(count).map(turn).collect()
}

/// Judges the messages of one task. Failures count only in its last `turns_since_change` turns,
/// since after a change that worked, the same call is worth another try.
pub fn judge(messages: &[Message], turns_since_change: usize) -> Verdict {
    let turns = latest_turns(messages, MAX_CYCLE_TURNS * (MAX_ROUNDS + 1));
    let Some(latest) = turns.first() else { return Verdict::Fine };
    for failure in latest.iter().filter(|exchange| exchange.has_failed) {
        let same = turns.iter().take(turns_since_change).filter(|turn| turn.contains(failure));
        if same.count() >= MAX_SAME_FAILURES {
            let text = toolcell_runtime::clip(failure.result.trim(), 1000);
            return Verdict::RepeatedFailure(format!(
                "the same call failed {MAX_SAME_FAILURES} times: {text}"
            ));
        }
    }
    let mut verdict = Verdict::Fine;
    for length in 1..=MAX_CYCLE_TURNS {
        let pairs = turns.iter().zip(turns.iter().skip(length));
        let repeated = pairs.take_while(|(later, earlier)| later == earlier).count();
        if repeated >= length * MAX_ROUNDS {
            let tools =
                BTreeSet::from_iter(turns[..length].iter().flatten().map(|exchange| exchange.tool));
            return Verdict::Loop(format!(
                "the same calls of {} gave the same results {} times",
                Vec::from_iter(tools).join(" and "),
                MAX_ROUNDS + 1
            ));
        } else if repeated == length * (MAX_ROUNDS - 1) {
            verdict = Verdict::Warn;
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the first letter of the verdict after each turn. A turn is a tool and its result.
    fn verdicts(turns: impl Iterator<Item = (String, String)>) -> String {
        let mut messages = vec![Message::user("go")];
        let verdict = |(tool, result)| {
            let call = ToolCall::new("1".into(), tool, serde_json::json!({}));
            messages.push(Message::assistant("m", String::new(), vec![call.clone()], None));
            messages.push(call.answered(result, false, Vec::new()));
            format!("{:?}", judge(&messages, usize::MAX)).remove(0)
        };
        turns.map(verdict).collect()
    }

    #[test]
    fn a_cycle_of_up_to_four_turns_is_warned_of_and_then_ended() {
        for (length, expected) in [(1, "FFWL"), (2, "FFFFFWFL"), (4, "FFFFFFFFFFFWFFFL")] {
            let turns = (0..4 * length).map(|turn| (format!("t{}", turn % length), "same".into()));
            assert_eq!(verdicts(turns), expected);
        }
    }

    #[test]
    fn polling_whose_result_changes_is_no_loop() {
        let id = |turn: u32| format!("{turn:08}-0000-7000-8000-000000000000");
        assert_eq!(verdicts((0..6).map(|turn| ("poll".into(), format!("{turn}%")))), "FFFFFF");
        assert_eq!(verdicts((0..6).map(|turn| ("next".into(), id(turn)))), "FFFFFF");
        assert_eq!(
            verdicts((0..4).map(|turn| ("try".into(), format!("run {}", id(turn))))),
            "FFWL"
        );
    }
}
