//! Checks an engine's view, so that no engine can make a request that providers refuse.

use crate::Message;
use crate::view::Shown;

/// Says what is wrong with a view of `all`.
pub fn check(view: &[Shown], all: &[Message]) -> Result<(), String> {
    let numbers = Vec::from_iter(view.iter().filter_map(Shown::number));
    if !numbers.is_sorted_by(|one, next| one < next) {
        return Err("its messages are out of order".into());
    } else if numbers.last().map(|last| last.saturating_add(1)) != Some(all.len()) {
        return Err("it does not end with the last message".into());
    } else if all
        .iter()
        .rposition(Message::is_request)
        .is_some_and(|request| !numbers.contains(&request))
    {
        return Err("it lacks the latest request".into());
    } else if view[0].number().is_some_and(|first| all[first].role() != "user") {
        return Err("it starts with neither a user's message nor a summary".into());
    }
    let is_result = |number: usize| all.get(number).is_some_and(|message| message.role() == "tool");
    for (at, entry) in view.iter().enumerate() {
        if matches!(entry, Shown::Shortened(_, text) | Shown::Summary(text) if text.trim().is_empty())
        {
            return Err("it has an empty text".into());
        }
        let Some(number) = entry.number() else { continue };
        if is_result(number + 1) && view.get(at + 1).and_then(Shown::number) != Some(number + 1) {
            return Err(format!("it parts a call from its result, message {}", number + 1));
        } else if is_result(number) && view[at - 1].number() != Some(number - 1) {
            return Err(format!("it parts message {number}, a result, from its call"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ToolCall;

    #[test]
    fn a_view_that_a_provider_would_refuse_is_refused_here() {
        let call = ToolCall::new("1".into(), "t".into(), serde_json::json!({}));
        let result = call.answered("ok".into(), false, Vec::new());
        let reply = Message::assistant("m", String::new(), vec![call.clone(), call], None);
        let all = [
            Message::user("a"),
            reply,
            result.clone(),
            result,
            Message::user("b"),
            Message::note("c"),
        ];
        let checked = |numbers: &[usize]| {
            check(&Vec::from_iter(numbers.iter().copied().map(Shown::Whole)), &all)
        };
        assert_eq!(checked(&[0, 1, 2, 3, 4, 5]).and(checked(&[0, 4, 5])), Ok(()));
        for (numbers, why) in [
            (&[][..], "last message"),
            (&[4, 5, usize::MAX], "last message"),
            (&[4, 0, 5], "order"),
            (&[0, 5], "latest request"),
            (&[2, 3, 4, 5], "starts with"),
            (&[0, 1, 2, 4, 5], "message 3"),
            (&[0, 3, 4, 5], "message 3"),
        ] {
            assert!(checked(numbers).unwrap_err().contains(why), "{numbers:?}");
        }
    }
}
