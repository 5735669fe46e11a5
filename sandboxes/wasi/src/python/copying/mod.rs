//! Copies an interpreter between two programs: into another sandbox, or to and from a stream.
//!
//! At that moment the guest's stack is empty, so all of its state is in its memory and in what the
//! host keeps for it. A copy starts from the same snapshot, and takes over the pages that have
//! changed since. No code of the script runs again.

mod open_files;
mod pages;

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toolcell_core::{BackendError, SandboxSpec};
use wasmtime::{AsContextMut, Memory, Store};

use self::open_files::SavedDescriptor;
use super::bundles::{self, BUNDLES};
use super::links::AbsoluteLinks;
use super::snapshots::{GUEST_HASH, PRESETS};
use super::{Python, PythonState};
use crate::engine::failed;

const PIECE_BYTES: usize = 2 << 20;
const MIN_BYTES_FOR_A_THREAD: usize = 8 << 20;

/// All of an interpreter but the bytes of its changed pages.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub preset: usize,
    bundles: Vec<usize>,
    memory_bytes: u64,
    pub changed: Vec<Range<usize>>,
    descriptors: Vec<SavedDescriptor>,
    absolute_links: Vec<[String; 3]>,
    creation_modes: (u32, u32),
    monotonic_nanoseconds: u64,
    cpu_nanoseconds: u64,
}

pub fn memory_of(store: &Store<PythonState>) -> Memory {
    store.data().interface.memory.expect("a sandbox's store has its memory")
}

/// Copies these ranges, which are in order. Nearly all of the time goes into the kernel's making of
/// new pages, which several threads can ask for at once.
pub fn copy_ranges(source: &[u8], target: &mut [u8], ranges: &[Range<usize>]) {
    let total_bytes: usize = ranges.iter().map(Range::len).sum();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(total_bytes / MIN_BYTES_FOR_A_THREAD);
    let pieces = Mutex::new(target.chunks_mut(PIECE_BYTES).enumerate());
    let work = || {
        while let Some((number, piece)) = { pieces.lock().next() } {
            let (start, end) = (number * PIECE_BYTES, number * PIECE_BYTES + piece.len());
            let rest = &ranges[ranges.partition_point(|range| range.end <= start)..];
            for range in rest.iter().take_while(|range| range.start < end) {
                let (from, to) = (range.start.max(start), range.end.min(end));
                piece[from - start..to - start].copy_from_slice(&source[from..to]);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(work);
        }
        work();
    });
}

impl Description {
    pub fn of(store: &Store<PythonState>, preset: usize) -> Result<Self, BackendError> {
        let state = store.data();
        let guest = &state.interface;
        let memory = memory_of(store).data(store);
        let descriptors = open_files::describe(&guest.descriptors, &state.files.workspace);
        Ok(Self {
            preset,
            bundles: (0..BUNDLES.len()).filter(|bundle| guest.bundles[*bundle].is_some()).collect(),
            memory_bytes: memory.len() as u64,
            changed: pages::changed(memory),
            descriptors: descriptors.map_err(BackendError::while_trying("copy an open file"))?,
            absolute_links: guest.absolute_links.to_list(),
            creation_modes: guest.creation_modes,
            monotonic_nanoseconds: state.files.replay_log.monotonic_nanoseconds(),
            cpu_nanoseconds: state.cpu.used().as_nanos() as u64 + state.cpu_offset,
        })
    }
}

impl Python {
    /// Makes the store of a copy. The caller has to fill in the pages that have changed.
    pub(super) async fn make_copy(
        self: &Arc<Self>,
        description: Description,
        spec: &SandboxSpec,
    ) -> Result<Store<PythonState>, BackendError> {
        let mut store = self.restore(self.snapshot(description.preset).await?, spec).await?;
        for bundle in description.bundles {
            let instantiated = bundles::instantiate(store.as_context_mut(), bundle).await;
            instantiated.map_err(failed("copy the sandbox"))?;
        }
        let memory = memory_of(&store);
        let missing_bytes = description.memory_bytes - memory.data_size(&store) as u64;
        let missing_pages = missing_bytes / memory.page_size(&store);
        memory.grow(&mut store, missing_pages).map_err(|_| {
            BackendError::Refused("the session needs more than the memory limit".into())
        })?;
        let state = store.data_mut();
        state.interface.descriptors = open_files::reopen(description.descriptors, &state.files);
        state.interface.absolute_links = AbsoluteLinks::from_list(description.absolute_links);
        state.interface.creation_modes = description.creation_modes;
        state.files.replay_log.continue_monotonic_from(description.monotonic_nanoseconds);
        state.cpu_offset = description.cpu_nanoseconds;
        Ok(store)
    }

    /// Returns a text that is equal wherever a preset's changed pages mean the same.
    pub(super) async fn fingerprint(
        self: &Arc<Self>,
        preset: usize,
        spec: &SandboxSpec,
    ) -> Result<String, BackendError> {
        if preset >= PRESETS.len() {
            return Ok(String::new());
        }
        let snapshot = self.snapshot(preset).await?;
        if snapshot.memory_hash.get().is_none() {
            let store = self.restore(snapshot, spec).await?;
            let hash = blake3::hash(memory_of(&store).data(&store));
            snapshot.memory_hash.get_or_init(|| hash.to_string());
        }
        Ok(format!("{GUEST_HASH} {}", snapshot.memory_hash.wait()))
    }
}
