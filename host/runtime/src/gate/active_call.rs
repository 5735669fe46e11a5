//! Records one call in the journal: its intent before the tool is called, and its outcome after.

use tokio_util::task::task_tracker::TaskTrackerToken;
use toolcell_protocol::{CallError, Json};

use super::{Gate, Suspension};
use crate::journal::{self, CallRecord, CallState, Durability, Entry};
use crate::tools::{CallScope, Effect, OrderPermit, PreparedCall};
use crate::types::Parked;

/// A call that is passing the gate. If it is dropped before its end, it is recorded as far as it
/// came.
pub struct ActiveCall<'g> {
    gate: &'g Gate,
    pub record: CallRecord,
    /// Whether the call is made again only for its effect on the files. The journal has such a call
    /// already.
    pub is_replayed: bool,
    /// The permit is kept until the call is recorded, so that the journal never has a later call on
    /// the same resource without this one.
    pub order_permit: Option<OrderPermit>,
    /// A write has a token from its own run and from each ancestor, since any may be suspended.
    in_flight: Vec<TaskTrackerToken>,
    parked: Option<Parked<'g>>,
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
            asks_model: false,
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
            in_flight: Vec::new(),
            parked: None,
            is_recorded: is_replayed,
        }
    }

    /// Sets the record's tool and scope, and whether it may repeat, to those of `prepared`.
    pub fn record_as(&mut self, prepared: &PreparedCall) {
        self.record.tool.clone_from(&prepared.tool().name);
        self.record.scope = prepared.scope;
        self.record.may_repeat = prepared.may_repeat();
        self.record.asks_model = prepared.tool().asks_model;
    }

    /// Leaves the run's slot to others until the call has ended.
    pub fn lend_slot(&mut self) {
        self.parked = self.gate.approvals.slot.as_ref().map(|slot| slot.park());
    }

    /// Returns how durably the call must be stored before the run continues, or `None` if it can
    /// wait for the journal's next flush.
    fn durability(&self) -> Option<Durability> {
        match self.record.scope {
            _ if self.is_replayed => None,
            CallScope::Write => Some(Durability::Synced),
            CallScope::Files if self.gate.has_lasting_effects => Some(Durability::Committed),
            _ if self.record.asks_model => Some(Durability::Committed),
            _ => None,
        }
    }

    /// Records the call's intent, just before its tool is called. If the run is ending, the future
    /// never completes.
    pub async fn start(&mut self, effect: Effect) {
        let gate = self.gate;
        let is_write = effect == Effect::Write;
        let gates = || gate.ancestors().map(|call| &*call.gate).chain([gate]);
        let tokens = Vec::from_iter(
            gates().filter(|_| is_write).map(|gate| gate.log.writes_in_flight.token()),
        );
        if gates().any(|gate| gate.log.writes_in_flight.is_closed()) && self.in_flight.is_empty() {
            drop(tokens);
            return std::future::pending().await;
        }
        let is_first = self.record.state == CallState::Waiting;
        if self.record.scope == CallScope::Write {
            gate.note_write_in_ancestors(&self.record.tool);
        }
        if let Some(durability) = self.durability() {
            let intent = CallRecord {
                state: CallState::Started,
                started_at: journal::now(),
                ..self.record.clone()
            };
            gate.log.note(Entry::Call(Box::new(intent)));
            if let Err(error) = gate.log.flush(durability).await {
                drop(tokens);
                self.in_flight.clear();
                let tool = &self.record.tool;
                return gate
                    .suspend(Suspension::Failed(format!(
                        "{tool} was not called, since its intent could not be recorded: {error}"
                    )))
                    .await;
            }
        }
        if gate.is_stopping() {
            drop(tokens);
            return std::future::pending().await;
        }
        if is_first {
            self.record.state = CallState::Started;
            self.record.started_at = journal::now();
        }
        gate.count_start(is_write);
        gate.counts.lock().has_effects |=
            self.record.scope == CallScope::Write || self.record.asks_model;
        self.in_flight.extend(tokens);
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
            self.gate.log.note(Entry::Call(Box::new(CallRecord {
                outcome: Some(outcome.clone()),
                ended_at: Some(journal::now()),
                ..self.record.clone()
            })));
        }
        if durability.is_some() {
            // If this flush fails, so will those of the next intent and of the run's end, and they
            // report it.
            self.gate.log.flush(Durability::Committed).await.ok();
        }
        if let Some(parked) = self.parked.take() {
            parked.resume().await;
        }
    }
}

impl Drop for ActiveCall<'_> {
    fn drop(&mut self) {
        // A replayed call that has not started again may already be journalled as started. Do not
        // overwrite that with "waiting".
        let has_new_state = self.record.state != CallState::Waiting
            || !self.gate.log.was_started(self.record.number);
        if !self.is_recorded && has_new_state {
            self.gate.log.note(Entry::Call(Box::new(self.record.clone())));
        }
    }
}
