//! Prepares a call, and checks it against the allow-list, its schema and the rules.

use std::sync::Arc;

use serde_json::Value;
use toolcell_protocol::{CallError, CallErrorKind, Json};

use super::{ActiveCall, Gate};
use crate::approval::Verdict;
use crate::journal::CallState;
use crate::tools::{
    ArgumentKind, CallScope, Location, PreparedCall, RedirectCheck, ToolError, arguments, paths,
};

impl Gate {
    pub(super) async fn prepare(
        &self,
        name: &str,
        arguments: &Json,
    ) -> Result<PreparedCall, CallError> {
        let catalog =
            self.tools.with(name).await.map_err(|error| self.report_unavailable(error))?;
        let entry = catalog.admit(name)?;
        let checked = arguments::check(entry, arguments)?;
        PreparedCall::new(entry.clone(), checked, self.is_confined)
            .map_err(|error| arguments::invalid(entry, &error.to_string()))
    }

    /// Returns where the call's path leads at this moment, if the call has a path.
    pub(super) async fn locate(&self, call: &PreparedCall) -> Result<Option<Location>, CallError> {
        let (Some((name, kind)), Some(files)) =
            (call.tool().path_argument(), self.sandbox.files.clone())
        else {
            return Ok(None);
        };
        let mut path = match call.arguments[name].as_str() {
            Some(path) => path.to_owned(),
            None if kind == ArgumentKind::File => return Ok(None),
            None => ".".to_owned(),
        };
        // A command starts from wherever the commands before it have left the shell.
        let terminal = self.sandbox.terminal.as_ref().filter(|_| call.tool().uses_shell);
        if let Some(directory) = terminal.and_then(|terminal| terminal.directory())
            && !path.starts_with('/')
        {
            path = format!("{directory}/{path}");
        }
        if path == "." {
            return Ok(Some(Location { named: path.clone(), real: path }));
        }
        let located = tokio::task::spawn_blocking(move || paths::locate(&*files, &path)).await;
        located.unwrap_or_else(|panic| Err(panic.into())).map(Some).map_err(|error| *error.error)
    }

    /// Applies the rules. Returns why the call needs approval, if it does.
    pub(super) fn judge(
        &self,
        prepared: &PreparedCall,
        call: &mut ActiveCall<'_>,
    ) -> Result<Option<String>, CallError> {
        let mut verdict = match call.is_replayed {
            true => Verdict::Allow,
            false => self.approvals.policy.judge(prepared, self.has_lasting_effects),
        };
        // The browser opens no URL that the rules keep from the other web tools.
        if let Some(url) =
            prepared.arguments["url"].as_str().filter(|_| prepared.tool().keeps_state)
        {
            verdict = match (verdict, self.page_rules(prepared, false).judge("GET", url)) {
                (own @ Verdict::Deny(_), _) | (own, Verdict::Allow) => own,
                (_, of_others) => of_others,
            };
        }
        if let Verdict::Deny(reason) = verdict {
            let message = format!("{} is denied, since {reason}", prepared.tool().name);
            return Err(CallError::new(CallErrorKind::Denied, message));
        }
        // A fallback that only reads must not replace the record of a write that the failed tool
        // may have made.
        if call.record.state == CallState::Waiting || prepared.scope == CallScope::Write {
            call.record_as(prepared);
        }
        let is_harmless = self.is_dry_run && prepared.scope == CallScope::Files;
        Ok(match verdict {
            Verdict::Ask(reason) if !is_harmless => Some(reason),
            _ => None,
        })
    }

    /// Returns the check for a tool that follows redirects, if any rule applies to that tool.
    pub(super) fn redirect_check(self: &Arc<Self>, call: &PreparedCall) -> Option<RedirectCheck> {
        let tool = call.tool();
        if !tool.takes_url() || !self.approvals.policy.has_rules_for(tool) {
            return None;
        }
        let gate = self.clone();
        let original = call.clone();
        Some(Arc::new(move |method, url| gate.judge_redirect(&original, method, url)))
    }

    /// Judges the request that a redirect leads to as if the script had made it.
    fn judge_redirect(
        &self,
        original: &PreparedCall,
        method: &str,
        url: &str,
    ) -> Result<(), ToolError> {
        let mut redirected = original.clone();
        for (name, kind) in original.tool().argument_kinds {
            let argument = &mut redirected.arguments[name];
            match kind {
                ArgumentKind::Url if argument.is_array() => *argument = vec![url].into(),
                ArgumentKind::Url => *argument = url.into(),
                ArgumentKind::HttpMethod => *argument = method.into(),
                ArgumentKind::Query => *argument = Value::Null,
                _ => {}
            }
        }
        let problem = match self.approvals.policy.judge(&redirected, self.has_lasting_effects) {
            Verdict::Allow => return Ok(()),
            Verdict::Deny(reason) => format!("is denied, since {reason}"),
            // The question that was answered did not depend on the URL, so its answer still holds.
            ask if ask == self.approvals.policy.judge(original, self.has_lasting_effects)
                && !self.approvals.policy.asks_by(original.tool(), ArgumentKind::Url) =>
            {
                return Ok(());
            }
            Verdict::Ask(reason) => {
                format!("needs approval, since {reason}; request that URL directly")
            }
        };
        Err(ToolError::of_kind(CallErrorKind::Denied, format!("the redirect to {url} {problem}")))
    }
}
