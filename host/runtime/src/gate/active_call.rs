//! A call's way into the journal.

use tokio_util::task::task_tracker::TaskTrackerToken;
use toolcell_protocol::{CallError, Json};

use super::{Gate, Suspension};
use crate::journal::{self, CallRecord, CallState, Durability, Entry};
use crate::tools::{CallScope, Effect, OrderPermit, PreparedCall};

/// One that is dropped before its end is recorded as far as it came.
pub struct ActiveCall<'g> {
    gate: &'g Gate,
    pub record: CallRecord,
    /// It is made again only for its effect on the files, and the journal has it already.
    pub is_replayed: bool,
    /// Kept until it is recorded, so that the journal never has a later call without it.
    pub order_permit: Option<OrderPermit>,
    in_flight: Option<TaskTrackerToken>,
    is_recorded: bool,
}

impl<'g> ActiveCall<'g> {
    pub fn new(
        gate: &'g Gate,
        number: i64,
        tool: String,
        arguments: Json,
        is_replayed: bool,
    ) -> Self {
        let record = CallRecord {
            number,
            tool,
            arguments,
            scope: CallScope::Read,
            may_repeat: false,
            state: CallState::Waiting,
            outcome: None,
            started_at: journal::now(),
            ended_at: None,
            approved_by: None,
            digest: None,
        };
        Self {
            gate,
            record,
            is_replayed,
            order_permit: None,
            in_flight: None,
            is_recorded: is_replayed,
        }
    }

    /// Makes the record that of a call of this tool, with its reach.
    pub fn record_as(&mut self, prepared: &PreparedCall) {
        self.record.tool.clone_from(&prepared.tool().name);
        self.record.scope = prepared.scope;
        self.record.may_repeat = prepared.may_repeat();
    }

    /// How soon the journal must have it, if it cannot wait for the next write.
    fn durability(&self) -> Option<Durability> {
        match self.record.scope {
            _ if self.is_replayed => None,
            CallScope::Write => Some(Durability::Synced),
            CallScope::Files if self.gate.has_lasting_effects => Some(Durability::Committed),
            _ => None,
        }
    }

    /// Call just before its tool. Never completes if the run is ending.
    pub async fn start(&mut self, effect: Effect) {
        let (gate, is_write) = (self.gate, effect == Effect::Write);
        let token = is_write.then(|| gate.log.writes_in_flight.token());
        if gate.log.writes_in_flight.is_closed() && self.in_flight.is_none() {
            drop(token);
            return std::future::pending().await;
        }
        let is_first = self.record.state == CallState::Waiting;
        if let Some(durability) = self.durability() {
            let intent = CallRecord {
                state: CallState::Started,
                started_at: journal::now(),
                ..self.record.clone()
            };
            gate.log.note(Entry::Call(Box::new(intent)));
            if let Err(error) = gate.log.flush(durability).await {
                drop((token, self.in_flight.take()));
                let tool = &self.record.tool;
                return gate
                    .suspend(Suspension::Failed(format!(
                        "{tool} was not called, since its intent could not be recorded: {error}"
                    )))
                    .await;
            }
        }
        if gate.control.reason().is_some() {
            return std::future::pending().await;
        }
        if is_first {
            (self.record.state, self.record.started_at) = (CallState::Started, journal::now());
        }
        gate.count_start(is_write);
        gate.counts.lock().has_effects |= self.record.scope == CallScope::Write;
        self.in_flight = token.or(self.in_flight.take());
    }

    pub async fn end(&mut self, outcome: &Result<Json, CallError>) {
        let durability = self.durability().filter(|_| self.record.state == CallState::Started);
        self.record.state = match (self.record.state, outcome) {
            (CallState::Skipped, _) => CallState::Skipped,
            (CallState::Waiting, _) => CallState::Refused,
            (_, Ok(_)) => CallState::Succeeded,
            (_, Err(_)) => CallState::Failed,
        };
        if self.gate.log.recorder.is_some() && !std::mem::replace(&mut self.is_recorded, true) {
            let (outcome, ended_at) = (Some(outcome.clone()), Some(journal::now()));
            self.gate.log.note(Entry::Call(Box::new(CallRecord {
                outcome,
                ended_at,
                ..self.record.clone()
            })));
        }
        if durability.is_some() {
            // If this fails, so will the next intent and the end of the run, which say so.
            self.gate.log.flush(Durability::Committed).await.ok();
        }
    }
}

impl Drop for ActiveCall<'_> {
    fn drop(&mut self) {
        // One that a replay still holds back may have an intent from before, which must stand.
        let is_news = self.record.state != CallState::Waiting
            || !self.gate.log.was_started(self.record.number);
        if !self.is_recorded && is_news {
            self.gate.log.note(Entry::Call(Box::new(self.record.clone())));
        }
    }
}
