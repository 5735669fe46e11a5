//! The methods of a script or a result that only toolcell's own entry points use. They are in
//! traits that `toolcell` does not export, so that they are no part of those public types.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::approval::Approver;
use crate::tools::Call;
use crate::types::{DirectAnswer, Restrictions, RunContext, RunResult, Script, Slots, Stdin};
use crate::util::output::RawOutput;
use toolcell_protocol::Language;

pub trait ScriptInternals {
    fn code(self, code: String) -> Self;

    fn compiled(self, bytes: &[u8]) -> Self;

    fn chosen_language(&self) -> Option<Language>;

    /// Sets who is asked about the script's calls, in place of the cell's own approver. A child run
    /// always asks the approver of its root.
    fn approver(self, approver: Option<Approver>) -> Self;

    /// Marks the script as the job of a batch that has this id.
    fn job(self, id: String) -> Self;

    /// Also copies the script's output to `target`, uncut and unmasked.
    fn raw_output(self, target: Arc<RawOutput>) -> Self;

    /// Keeps the host's tools and its workspace from the script.
    fn isolated(self) -> Self;

    /// Copies the request for another run.
    fn again(&self, run_id: String) -> Self;

    fn with_id(self, run_id: String) -> Self;

    /// Adds restrictions that the request cannot lift. They also hold when the run is resumed.
    fn within(self, bounds: &Restrictions) -> Self;

    /// Marks the script as part of the conversation that has this id.
    fn conversation(self, id: String) -> Self;

    /// Sets the value that the run's tools find in their [`Call`].
    fn context(self, context: RunContext) -> Self;

    /// Makes the run a child of the run that made `call`, whose tool must start runs. The child has
    /// its parent's restrictions, budgets, slots and approver, and is interrupted when the call is.
    fn child_of(self, call: &Call) -> Self;

    /// Makes the script wait for one of these slots, and for no place in a queue.
    fn slots(self, slots: Slots) -> Self;
}

impl ScriptInternals for Script {
    fn code(self, code: String) -> Self {
        Self { code, ..self }
    }

    fn compiled(self, bytes: &[u8]) -> Self {
        Self { code: BASE64_STANDARD.encode(bytes), is_compiled: true, ..self }
            .language(Language::Wasm)
    }

    fn chosen_language(&self) -> Option<Language> {
        self.restrictions.lang
    }

    fn approver(self, approver: Option<Approver>) -> Self {
        Self { approver, ..self }
    }

    fn job(self, id: String) -> Self {
        Self { job: Some(id), ..self }
    }

    fn raw_output(self, target: Arc<RawOutput>) -> Self {
        Self { raw_output: Some(target), ..self }
    }

    fn isolated(self) -> Self {
        Self { is_isolated: true, ..self }
    }

    fn again(&self, run_id: String) -> Self {
        Self {
            id: run_id,
            stdin: match &self.stdin {
                Stdin::Whole(bytes) => Stdin::Whole(bytes.clone()),
                _ => Stdin::Gone,
            },
            name: self.name.clone(),
            args: self.args.clone(),
            restrictions: self.restrictions.clone(),
            is_compiled: self.is_compiled,
            is_isolated: self.is_isolated,
            files: self.files.clone(),
            inputs: self.inputs.clone(),
            grading: self.grading.clone(),
            bounds: self.bounds.clone(),
            ..Self::new(&self.code)
        }
    }

    fn with_id(self, run_id: String) -> Self {
        Self { id: run_id, ..self }
    }

    fn within(self, bounds: &Restrictions) -> Self {
        let all = self.bounds.as_ref().map_or_else(|| bounds.clone(), |own| own.and(bounds));
        Self { bounds: Some(all), ..self }
    }

    fn conversation(self, id: String) -> Self {
        Self { conversation: Some(id), ..self }
    }

    fn context(self, context: RunContext) -> Self {
        Self { context: Some(context), ..self }
    }

    fn child_of(self, call: &Call) -> Self {
        Self { parent: Some(call.clone()), ..self }
    }

    fn slots(self, slots: Slots) -> Self {
        Self { slots: Some(slots), ..self }
    }
}

pub trait ResultInternals {
    /// Makes the result of a run that could not take place.
    fn not_run(error: impl Into<String>, exit_code: u8) -> Self;

    fn had_a_sandbox(&self) -> bool;

    /// Returns how many calls with side effects reached a tool.
    fn writes_made(&self) -> u64;

    /// Whether the run or one of its descendants may have made a write or changed a file.
    fn may_have_effects(&self) -> bool;

    /// Whether the run's sandbox was evicted before the script had changed anything.
    fn may_run_again(&self) -> bool;

    /// Takes the answers out of the result of a run of direct calls. A call that the run did not
    /// get to has none, and the list is empty if the run could not take place.
    fn take_direct_answers(&mut self) -> Vec<Option<DirectAnswer>>;

    /// Returns what remains to be told to someone who has watched the streamed stdout and stderr.
    fn for_terminal(&self) -> String;

    /// Returns the value of the last expression as JSON that still has its tags.
    fn tagged_value(&self) -> Option<&str>;
}

impl ResultInternals for RunResult {
    fn not_run(error: impl Into<String>, exit_code: u8) -> Self {
        Self { error: Some(error.into()), exit_code, ..Self::default() }
    }

    fn had_a_sandbox(&self) -> bool {
        !self.receipt.enforcement.is_empty()
    }

    fn writes_made(&self) -> u64 {
        self.writes_made
    }

    fn may_have_effects(&self) -> bool {
        let own = self.writes_made + self.receipt.files_changed;
        self.preview.is_none() && (own > 0 || self.child_effects.are_possible())
    }

    fn may_run_again(&self) -> bool {
        self.may_run_again
    }

    fn take_direct_answers(&mut self) -> Vec<Option<DirectAnswer>> {
        std::mem::take(&mut self.direct_answers)
    }

    fn for_terminal(&self) -> String {
        let advice = self.advice.iter().map(|advice| format!("advice: {advice}\n"));
        self.notes(!self.error_is_on_stderr) + &String::from_iter(advice)
    }

    fn tagged_value(&self) -> Option<&str> {
        self.tagged_value.as_deref()
    }
}
