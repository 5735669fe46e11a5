//! The one path by which memory and skills change: a proposal is staged, tested, and then approved.

use std::sync::Arc;

use toolcell_runtime::Restrictions;
use toolcell_store::archive::{Author, Origin, ProposalState, TestReport};

use super::{Edit, Home, describe_tests};
use crate::AgentError;
use crate::error::blocking;

pub type Proposal = toolcell_store::archive::Proposal<Vec<Edit>>;

impl Home {
    /// Stores edits that apply to the files as they are now, and returns the proposal's id.
    pub(crate) fn stage(
        &self,
        origin: &Origin,
        mut edits: Vec<Edit>,
        superseded: Option<u32>,
    ) -> Result<u32, AgentError> {
        edits.retain(|edit| edit.old != edit.new);
        if edits.is_empty() {
            return Err(AgentError::invalid("that would change nothing"));
        }
        let is_rejected =
            |earlier: &Proposal| earlier.state == ProposalState::Rejected && earlier.edits == edits;
        if origin.author == Author::Reviewer && self.proposals()?.iter().any(is_rejected) {
            return Err(AgentError::invalid("the user has rejected that before"));
        }
        self.contents_after(&edits, true)?;
        Ok(self.archive.propose(origin, &edits, superseded)?)
    }

    pub fn proposals(&self) -> Result<Vec<Proposal>, AgentError> {
        Ok(self.archive.proposals()?)
    }

    pub fn proposal(&self, id: u32) -> Result<Proposal, AgentError> {
        let found = self.archive.proposal(id)?;
        found.ok_or_else(|| AgentError::Invalid(format!("there is no proposal {id}")))
    }

    fn staged(&self, id: u32) -> Result<Proposal, AgentError> {
        let found: Option<Proposal> = self.archive.proposal(id)?;
        (found.filter(|proposal| proposal.state == ProposalState::Staged))
            .ok_or_else(|| AgentError::Invalid(format!("there is no staged proposal {id}")))
    }

    /// Tests the skill as a staged proposal would leave it, and stores the result with the proposal.
    /// Returns `None` if there is nothing to test.
    pub(crate) async fn test_proposal(
        self: &Arc<Self>,
        id: u32,
        bounds: &Restrictions,
    ) -> Result<Option<TestReport>, AgentError> {
        let home = self.clone();
        let draft = blocking(move || {
            let edits = home.staged(id)?.edits;
            home.contents_after(&edits, true)?;
            home.draft_of(&edits)
        });
        let Some(draft) = draft.await? else { return Ok(None) };
        let Some(report) = self.test_draft(draft, bounds).await? else { return Ok(None) };
        let home = self.clone();
        blocking(move || home.archive.record_tests(id, &report).map(|()| Some(report))).await
    }

    /// Applies a staged proposal, unless its skill fails its tests. They run again each time, since
    /// the skill's other files may have changed since the proposal was made.
    pub async fn approve(self: &Arc<Self>, id: u32) -> Result<(), AgentError> {
        match self.approve_within(id, &Restrictions::default()).await? {
            Some(report) if !report.has_passed => Err(AgentError::Invalid(format!(
                "proposal {id} stays staged. {}",
                describe_tests(&report)
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the result of the tests. The proposal is applied unless they have failed.
    pub(crate) async fn approve_within(
        self: &Arc<Self>,
        id: u32,
        bounds: &Restrictions,
    ) -> Result<Option<TestReport>, AgentError> {
        let report = self.test_proposal(id, bounds).await?;
        if report.as_ref().is_none_or(|report| report.has_passed) {
            let home = self.clone();
            blocking(move || home.release(id)).await?;
        }
        Ok(report)
    }

    /// Writes a proposal's edits. The archive's lock is held meanwhile, so that edits from several
    /// conversations or processes take turns, and each finds what the one before has written.
    pub(super) fn release(&self, id: u32) -> Result<(), AgentError> {
        let mut created = None;
        let write = |edits: Vec<Edit>| {
            if let Some(draft) = self.draft_of(&edits)?.filter(|draft| draft.is_new) {
                self.check_place(&draft.folder)?;
                created = Some(draft.folder.name);
            }
            self.apply(&edits, true)
        };
        self.archive.move_proposal(id, ProposalState::Staged, ProposalState::Applied, write)?;
        Ok(created.map_or(Ok(()), |name| self.archive.forget_skill(&name))?)
    }

    pub fn reject(&self, id: u32) -> Result<(), AgentError> {
        let keep_files = |_: Vec<Edit>| Ok(());
        self.archive.move_proposal(id, ProposalState::Staged, ProposalState::Rejected, keep_files)
    }

    /// Takes back an applied proposal. A skill goes back one version at a time, since any other
    /// order would leave a mix of files that was never tested.
    pub fn roll_back(&self, id: u32) -> Result<(), AgentError> {
        if let Some(later) = self.later_release(id)? {
            return Err(AgentError::Invalid(format!(
                "the skill has changed since; roll back proposal {later} first"
            )));
        }
        let undo = |edits: Vec<Edit>| {
            self.apply(&Vec::from_iter(edits.into_iter().rev().map(Edit::inverse)), false)
        };
        self.archive.move_proposal(id, ProposalState::Applied, ProposalState::RolledBack, undo)
    }
}
