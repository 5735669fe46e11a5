//! Judges the requests that a page makes in the browser, which pass no gate of their own.
//!
//! A user who denies a URL to `http_request` does not mean a page to fetch it instead. So each
//! request is held against the rules of every tool that takes a URL.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Gate;
use crate::approval::{Action, CompiledRule, Policy, Verdict};
use crate::tools::{
    ArgumentKind, CallScope, Effect, PreparedCall, Registered, RequestRules, Tool, urls,
};

const SAFE_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];

/// The rules as they hold from one call of a browser tool until the next. They do not refer to the
/// gate, since a session's page goes on after its run has ended.
pub struct PageRules {
    policy: Arc<Policy>,
    url_tools: Vec<Arc<Registered>>,
    is_dry_run: bool,
    /// Whether a person has approved the call, which answers the questions that name no URL.
    is_approved: bool,
    /// The URL of the call, if a person has approved that.
    approved_url: Option<String>,
}

impl Gate {
    pub(super) fn page_rules(&self, call: &PreparedCall, is_approved: bool) -> PageRules {
        let url = call.arguments["url"].as_str().filter(|_| is_approved);
        PageRules {
            policy: self.approvals.policy.clone(),
            url_tools: self.tools.now().url_tools(),
            is_dry_run: self.is_dry_run,
            is_approved,
            approved_url: url.map(urls::canonical),
        }
    }
}

impl PageRules {
    /// Returns the verdict of the strongest rule on a request, apart from those that are answered.
    pub(super) fn judge(&self, method: &str, url: &str) -> Verdict {
        let is_approved_url = self.approved_url.as_ref() == Some(&urls::canonical(url));
        let mut verdict = match self.judge_reading(url) {
            denial @ Verdict::Deny(_) => return denial,
            _ if self.is_approved => Verdict::Allow,
            other => other,
        };
        for entry in &self.url_tools {
            let call = as_call_of(entry, method, url);
            let mut is_allowed = false;
            for rule in self.policy.rules().filter(|rule| matches_request(rule, &call)) {
                let is_answered = match tests_url(rule, call.tool()) {
                    true => is_approved_url && call.effect == Effect::Read,
                    false => self.is_approved,
                };
                match rule.action() {
                    Action::Deny => return rule.verdict(),
                    Action::Ask if !is_answered => verdict = rule.verdict(),
                    Action::Ask | Action::Allow => is_allowed = true,
                }
            }
            let is_guarded = call.tool().effects.approval == Some(true);
            if is_guarded && call.effect == Effect::Write && !is_allowed && !self.is_approved {
                verdict = Verdict::Ask(format!("{} is declared to need it", call.tool().name));
            }
        }
        verdict
    }

    /// Returns the mildest verdict on reading a URL with one of the other web tools. A user who has
    /// closed all of those has not meant to leave the browser open.
    fn judge_reading(&self, url: &str) -> Verdict {
        let others = self.url_tools.iter().filter(|entry| !entry.tool.keeps_state);
        let verdicts = others.map(|entry| self.policy.judge(&as_call_of(entry, "GET", url), true));
        let strength = |verdict: &Verdict| match verdict {
            Verdict::Allow => 0,
            Verdict::Ask(_) => 1,
            Verdict::Deny(_) => 2,
        };
        verdicts.min_by_key(strength).unwrap_or(Verdict::Allow)
    }
}

impl RequestRules for PageRules {
    fn check_request(&self, method: &str, url: &str) -> Result<(), String> {
        if self.is_dry_run && !SAFE_METHODS.contains(&method) {
            return Err("a dry run sends nothing that could change something".into());
        }
        match self.judge(method, url) {
            Verdict::Allow => Ok(()),
            Verdict::Deny(reason) => Err(format!("it is denied, since {reason}")),
            Verdict::Ask(reason) => Err(format!("it needs approval, since {reason}")),
        }
    }

    fn check_socket(&self, origin: &str) -> Result<(), String> {
        let restricts_urls = |rule: &CompiledRule| {
            let tests =
                |entry: &Arc<Registered>| rule.covers(&entry.tool) && tests_url(rule, &entry.tool);
            rule.action() != Action::Allow && self.url_tools.iter().any(tests)
        };
        if self.policy.rules().any(restricts_urls) {
            return Err("the user has rules on URLs, which cannot be checked for one".into());
        }
        self.check_request("POST", origin)
    }
}

/// Returns the call of a tool that comes closest to this request.
fn as_call_of(entry: &Arc<Registered>, method: &str, url: &str) -> PreparedCall {
    let tool = &entry.tool;
    let mut arguments = Map::new();
    let mut has_method = false;
    for (name, kind) in tool.argument_kinds {
        let value = match kind {
            ArgumentKind::Url if tool.input_schema["properties"][name]["type"] == "array" => {
                Value::from([url])
            }
            ArgumentKind::Url => url.into(),
            ArgumentKind::HttpMethod => {
                has_method = true;
                method.to_ascii_uppercase().into()
            }
            _ => continue,
        };
        arguments.insert((*name).into(), value);
    }
    let (effect, scope) = match has_method && !SAFE_METHODS.contains(&method) {
        true => (Effect::Write, CallScope::Write),
        false => (Effect::Read, CallScope::Read),
    };
    let (entry, arguments) = (entry.clone(), arguments.into());
    PreparedCall { entry, arguments, exact: None, effect, scope, location: None }
}

fn tests_url(rule: &CompiledRule, tool: &Tool) -> bool {
    rule.tested_arguments()
        .any(|name| matches!(tool.kind_of(name), ArgumentKind::Url | ArgumentKind::Query))
}

/// Whether a rule holds for a page's request.
///
/// A rule with no condition is about its tool, and so does not stop a page from reading. It does
/// stop a request that writes, for which that tool was the only way. A condition on a body or a
/// header cannot be tested here, so it holds if the rule restricts.
fn matches_request(rule: &CompiledRule, call: &PreparedCall) -> bool {
    let tool = call.tool();
    let is_known = |name: &str| tool.kind_of(name) != ArgumentKind::Plain;
    let holds = |name: &str| match is_known(name) {
        true => rule.holds_for(call, name),
        false => rule.action() != Action::Allow && !tool.input_schema["properties"][name].is_null(),
    };
    rule.covers(tool)
        && (call.effect == Effect::Write || rule.tested_arguments().any(is_known))
        && rule.tested_arguments().all(holds)
}
