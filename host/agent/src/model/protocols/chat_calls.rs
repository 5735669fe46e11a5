//! Puts the tool calls of a Chat Completions stream together from their fragments.
//!
//! OpenAI numbers the calls from 0, and sends each id and name once. Other servers leave out the
//! index, start it at 1 or use 0 for every call. They leave out the id, repeat it, or make a new
//! one for each fragment, and some send a finished call again. So an index is only a label here,
//! and whether a fragment starts a call also depends on what the call before it still lacks.

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{arguments, text_of};
use crate::ToolCall;

/// A call, or a fragment of one. An empty id or name is one that has not been sent.
#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// The latest piece of `arguments`, if each piece has started with the one before. Some servers
    /// send all of the arguments so far in each fragment.
    cumulative: Option<String>,
    /// The fields that a provider adds and wants back, such as Gemini's `extra_content`.
    extra: Map<String, Value>,
}

impl PartialCall {
    fn from_fragment(fragment: &Value, default_index: Option<u64>) -> Self {
        let mut extra = fragment.as_object().cloned().unwrap_or_default();
        extra.retain(|key, value| {
            !value.is_null() && !["index", "id", "type", "function"].contains(&key.as_str())
        });
        let arguments = arguments::to_text(&fragment["function"]["arguments"]);
        Self {
            index: fragment["index"].as_u64().or(default_index),
            id: text_of(&fragment["id"]).into(),
            name: text_of(&fragment["function"]["name"]).into(),
            cumulative: Some(arguments.clone()),
            arguments,
            extra,
        }
    }

    fn has_whole_arguments(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    /// Decides whether a fragment belongs to this call, which is the nearest candidate for it.
    fn is_continued_by(&self, next: &Self) -> bool {
        let has_other_id = !next.id.is_empty() && !self.id.is_empty() && next.id != self.id;
        let has_other_index = next.index.zip(self.index).is_some_and(|(new, old)| new != old);
        let opens_object = next.arguments.trim_start().starts_with('{');
        if next.name.is_empty() {
            let is_elsewhere = has_other_id || has_other_index;
            let is_another_call = (has_other_id && has_other_index)
                || (is_elsewhere && opens_object && self.has_whole_arguments());
            return !is_another_call;
        }
        if has_other_index {
            false
        } else if self.name.is_empty() {
            true
        } else if next.name != self.name {
            // A name may come in pieces too, before any of the arguments.
            !has_other_id && next.index.is_some() && self.arguments.is_empty()
        } else if has_other_id {
            let is_a_piece = !next.arguments.is_empty() && !next.has_whole_arguments();
            is_a_piece && (self.arguments.is_empty() || !opens_object)
        } else if self.arguments.trim() == "{}" && !self.id.is_empty() {
            true
        } else {
            !(opens_object && self.has_whole_arguments())
        }
    }

    /// Decides whether a finished call is this one, sent a second time.
    fn is_repeated_by(&self, later: &Self, has_same_arguments: bool) -> bool {
        if self.name != later.name {
            false
        } else if self.id.is_empty() || later.id.is_empty() {
            // Without an id, only its index tells a second call from a repeat of the first.
            has_same_arguments && self.index.zip(later.index).is_none_or(|(old, new)| old == new)
        } else {
            self.id == later.id
                && (has_same_arguments || self.arguments.is_empty() || later.arguments.is_empty())
        }
    }

    fn extend(&mut self, next: Self) {
        if self.id.is_empty() {
            self.id = next.id;
        }
        if next.name.starts_with(&self.name) {
            self.name = next.name;
        } else {
            self.name += &next.name;
        }
        self.arguments += &next.arguments;
        if !next.arguments.is_empty() {
            let grows = self.cumulative.as_ref().is_some_and(|old| next.arguments.starts_with(old));
            self.cumulative = grows.then_some(next.arguments);
        }
        self.extra.extend(next.extra);
    }
}

#[derive(Default)]
pub struct CallAssembler {
    calls: Vec<PartialCall>,
}

impl CallAssembler {
    pub fn count(&self) -> usize {
        self.calls.len()
    }

    /// Takes the `tool_calls` of one chunk.
    pub fn add(&mut self, fragments: &[Value]) {
        for (position, fragment) in (0..).zip(fragments.iter().take(super::MAX_PARTS + 1)) {
            let default_index = (fragments.len() > 1).then_some(position);
            let next = PartialCall::from_fragment(fragment, default_index);
            let same_id = |call: &PartialCall| !next.id.is_empty() && call.id == next.id;
            let same_index = |call: &PartialCall| next.index.is_some() && call.index == next.index;
            let nearest = (self.calls.iter().rposition(|call| same_id(call) && same_index(call)))
                .or_else(|| self.calls.iter().rposition(same_id))
                .or_else(|| self.calls.iter().rposition(same_index))
                .or(self.calls.len().checked_sub(1));
            match nearest.map(|at| &mut self.calls[at]) {
                Some(call) if call.is_continued_by(&next) => call.extend(next),
                _ => self.calls.push(next),
            }
        }
    }

    /// Returns each call once, both in our form and as an entry of a message's `tool_calls`.
    pub fn finish(self) -> (Vec<ToolCall>, Vec<Value>) {
        let mut distinct: Vec<(PartialCall, Value)> = Vec::new();
        for mut call in self.calls {
            if call.name.is_empty() && call.id.is_empty() && call.arguments.is_empty() {
                continue;
            }
            if !arguments::parse(&call.arguments).is_object()
                && let Some(latest) = call.cumulative.take()
            {
                call.arguments = latest;
            }
            let parsed = arguments::parse(&call.arguments);
            let same = distinct.iter_mut().find(|(earlier, earlier_parsed)| {
                earlier.is_repeated_by(&call, *earlier_parsed == parsed)
            });
            match same {
                Some((earlier, _)) if !earlier.arguments.is_empty() => {
                    earlier.extra.extend(call.extra)
                }
                Some(earlier) => *earlier = (call, parsed),
                None => distinct.push((call, parsed)),
            }
        }
        let both_forms = distinct.into_iter().map(|(call, arguments)| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            let mut entry = json!({"id": call.id, "type": "function", "function": function});
            for (key, value) in call.extra {
                entry[key] = value;
            }
            (ToolCall::new(call.id, call.name, arguments), entry)
        });
        both_forms.unzip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fragment's index, id, name and arguments. An index of -1 is left out.
    type Fragment = (i32, &'static str, &'static str, &'static str);

    const ONE: &str = r#"{"n":1}"#;
    const TWO: &str = r#"{"n":2}"#;
    const START: &str = r#"{"n":"#;

    fn assembled(fragments: &[Fragment]) -> String {
        let mut assembler = CallAssembler::default();
        for (index, id, name, arguments) in fragments {
            let function = json!({"name": name, "arguments": arguments});
            let index = Some(index).filter(|index| **index >= 0);
            assembler.add(&[json!({"index": index, "id": id, "function": function})]);
        }
        let (calls, entries) = assembler.finish();
        assert_eq!(calls.len(), entries.len());
        calls.iter().map(|call| format!("{}{} ", call.tool, call.arguments)).collect()
    }

    #[test]
    fn one_call_is_one_call_however_it_is_streamed() {
        let streams: [&[Fragment]; 20] = [
            &[(0, "a", "pay", ""), (0, "", "", START), (0, "", "", "1}")],
            &[(-1, "a", "pay", ONE)],
            &[(1, "a", "pay", START), (1, "", "", "1}")],
            &[(1, "a", "pay", ""), (0, "", "", START), (0, "", "", "1}")],
            &[(-1, "a", "pay", START), (-1, "", "", "1}")],
            &[(0, "a", "pay", START), (0, "a", "pay", "1}"), (0, "a", "pay", "")],
            &[(0, "a", "pay", ""), (0, "b", "", START), (0, "c", "", "1}")],
            &[(0, "a", "pay", ""), (0, "b", "pay", START), (0, "c", "pay", "1}")],
            &[(0, "a", "pay", START), (0, "", "", "1}"), (0, "a", "pay", ONE)],
            &[(0, "a", "pay", ONE), (1, "a", "pay", ONE)],
            &[(0, "", "pay", ONE), (0, "", "pay", ONE)],
            &[(0, "a", "pay", "{}"), (0, "a", "pay", ONE)],
            &[(0, "a", "pay", "{"), (0, "", "", START), (0, "", "", ONE)],
            &[(0, "a", "p", ""), (0, "", "ay", ""), (0, "", "", ONE)],
            &[(0, "", "", START), (0, "a", "pay", "1}")],
            &[(0, "a", "pay", ONE), (1, "", "", "")],
            &[(0, "a", "pay", ONE), (0, "", "pay", ONE)],
            &[(-1, "", "pay", ONE), (0, "a", "pay", ONE)],
            &[(0, "a", "pay", ONE), (1, "a", "pay", "")],
            &[(0, "a", "pay", ""), (1, "a", "pay", ONE)],
        ];
        for stream in streams {
            assert_eq!(assembled(stream), r#"pay{"n":1} "#, "{stream:?}");
        }
    }

    #[test]
    fn two_calls_stay_two_calls() {
        let streams: [&[Fragment]; 8] = [
            &[(0, "a", "pay", START), (1, "b", "pay", START), (0, "", "", "1}"), (1, "", "", "2}")],
            &[(0, "a", "pay", ONE), (0, "b", "pay", TWO)],
            &[(0, "a", "pay", ONE), (0, "b", "pay", START), (0, "", "", "2}")],
            &[(0, "a", "pay", ONE), (0, "b", "pay", ""), (0, "", "", TWO)],
            &[(-1, "", "pay", ONE), (-1, "", "pay", TWO)],
            &[(0, "a", "pay", ""), (1, "a", "pay", ""), (0, "a", "", ONE), (1, "a", "", TWO)],
            &[(-1, "a", "pay", ""), (-1, "b", "pay", ""), (-1, "a", "", ONE), (-1, "b", "", TWO)],
            &[(0, "a", "pay", ONE), (1, "b", "pay", TWO), (0, "a", "pay", ONE), (1, "b", "", TWO)],
        ];
        for stream in streams {
            assert_eq!(assembled(stream), r#"pay{"n":1} pay{"n":2} "#, "{stream:?}");
        }
        let twice = assembled(&[(0, "a", "pay", ONE), (0, "b", "pay", ONE)]);
        assert_eq!(twice, r#"pay{"n":1} pay{"n":1} "#);
        assert_eq!(assembled(&[(0, "a", "list", ""), (0, "b", "pay", "")]), "list{} pay{} ");
    }

    #[test]
    fn a_nested_object_is_not_taken_for_a_repeat() {
        let nested = assembled(&[(0, "a", "pay", START), (0, "a", "pay", ONE), (0, "", "", "}")]);
        assert_eq!(nested, r#"pay{"n":{"n":1}} "#);
    }
}
