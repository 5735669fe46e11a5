//! Fails and kills a commit at each of its steps.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use nix::errno::Errno;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::*;
use crate::FileResult;
use crate::workspace::{Grant, Rules, SavedContents};

const SEEDS: u64 = 6;
const NAMES: [&str; 10] = ["a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "e", "e/a"];

#[derive(Clone, Copy)]
enum Fault {
    Fail,
    /// Nothing in a commit tidies up when it is dropped, so unwinding leaves what a kill would.
    Kill,
}

thread_local! {
    /// How many steps are still to pass before the fault is injected.
    static COUNTDOWN: Cell<Option<(usize, Fault)>> = const { Cell::new(None) };
}

pub fn reach_step() -> FileResult<()> {
    match COUNTDOWN.take() {
        None => Ok(()),
        Some((0, Fault::Fail)) => Err(Errno::EIO.into()),
        Some((0, Fault::Kill)) => resume_unwind(Box::new("killed")),
        Some((steps, fault)) => {
            COUNTDOWN.set(Some((steps - 1, fault)));
            Ok(())
        }
    }
}

/// Runs `work` with a fault at `step`. Returns `None` if the work ends before that step, and
/// `Some(None)` if it is killed.
fn with_fault<T>(step: usize, fault: Fault, work: impl FnOnce() -> T) -> Option<Option<T>> {
    COUNTDOWN.set(Some((step, fault)));
    let outcome = catch_unwind(AssertUnwindSafe(work)).ok();
    COUNTDOWN.take().is_none().then_some(outcome)
}

/// Performs random operations under `root`. Those that make no sense simply fail.
fn change_randomly(root: &Path, rng: &mut StdRng, steps: usize) {
    for _ in 0..steps {
        let one = root.join(NAMES.choose(rng).unwrap());
        let other = root.join(NAMES.choose(rng).unwrap());
        let text = format!("text {}", rng.random::<u16>());
        let mode = *[0o700, 0o755, 0o750].choose(rng).unwrap();
        let done = match rng.random_range(0..11) {
            0..3 => fs::write(one, text),
            3 | 4 => fs::create_dir_all(one),
            5 => fs::remove_file(&one).or_else(|_| fs::remove_dir_all(&one)),
            6 | 7 => fs::rename(one, other),
            8 => symlink("nowhere/at/all", one),
            9 if !one.is_symlink() => fs::hard_link(one, other),
            _ => fs::set_permissions(one, Permissions::from_mode(mode)),
        };
        drop(done);
    }
}

/// Returns the kind, mode and content of every path, and the first name of the same file.
fn snapshot(root: &Path) -> BTreeMap<String, (u32, String, String)> {
    let walk =
        ignore::WalkBuilder::new(root).standard_filters(false).sort_by_file_path(Path::cmp).build();
    let mut first_names = BTreeMap::new();
    let describe = |entry: ignore::DirEntry| {
        let name = entry.path().strip_prefix(root).unwrap().display().to_string();
        let metadata = entry.metadata().unwrap();
        let target = fs::read_link(entry.path()).map(|target| target.display().to_string());
        let content = target.or_else(|_| fs::read_to_string(entry.path())).unwrap_or_default();
        let first_name = first_names.entry(metadata.ino()).or_insert(name.clone()).clone();
        (name, (metadata.mode(), content, first_name))
    };
    walk.skip(1).map(Result::unwrap).map(describe).collect()
}

fn workspace(root: &Path) -> Workspace {
    Workspace::new(Grant::new(Some(root.into()), true, Rules::none()), u64::MAX)
}

/// A folder that random operations have changed, and all that it takes to change it back and forth.
struct Case {
    folder: TempDir,
    contents: SavedContents,
    before: BTreeMap<String, (u32, String, String)>,
    after: BTreeMap<String, (u32, String, String)>,
    undo: ChangeSet,
    redo: ChangeSet,
}

impl Case {
    fn new(seed: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut rng = StdRng::seed_from_u64(seed);
        let mut contents = SavedContents::default();
        let mut step = |steps| {
            change_randomly(folder.path(), &mut rng, steps);
            let snapshot = snapshot(folder.path());
            let mut states = BTreeMap::new();
            for path in snapshot.keys() {
                let found = workspace(folder.path()).look(path).unwrap();
                states.insert(
                    path.clone(),
                    found.into_state(|hash, bytes| contents.save(hash, &bytes)).unwrap(),
                );
            }
            (snapshot, states)
        };
        let (before, old) = step(40);
        let (after, new) = step(30);
        let set = |from: &BTreeMap<String, PathState>, to: &BTreeMap<String, PathState>| {
            let paths = std::collections::BTreeSet::from_iter(from.keys().chain(to.keys()));
            let changes = paths.into_iter().map(|path| {
                let [from, to] = [from, to]
                    .map(|states| states.get(path).cloned().unwrap_or(PathState::Nothing));
                Change::new(path, Expected::State(from), to)
            });
            ChangeSet {
                changes: changes.collect(),
                on_conflict: OnConflict::Refuse,
                run_id: Some("run".into()),
            }
        };
        Self { undo: set(&new, &old), redo: set(&old, &new), folder, contents, before, after }
    }

    fn apply(&self, set: &ChangeSet) -> Result<Applied, ApplyError> {
        workspace(self.folder.path()).apply(set, &self.contents)
    }

    fn now(&self) -> BTreeMap<String, (u32, String, String)> {
        snapshot(self.folder.path())
    }
}

#[test]
fn any_changes_go_back_and_forth_exactly() {
    for seed in 0..40 * SEEDS {
        let case = Case::new(seed);
        case.apply(&case.undo).unwrap();
        assert_eq!(case.now(), case.before, "seed {seed}");
        case.apply(&case.redo).unwrap();
        assert_eq!(case.now(), case.after, "seed {seed}");
    }
}

#[test]
fn a_failure_at_any_step_changes_all_or_nothing() {
    for seed in 0..SEEDS {
        for step in 0.. {
            let case = Case::new(seed);
            let Some(outcome) = with_fault(step, Fault::Fail, || case.apply(&case.undo)) else {
                break;
            };
            if outcome.unwrap().is_err() {
                assert_eq!(case.now(), case.after, "seed {seed}, step {step}");
                continue;
            }
            // The step had a fallback, or only tidied up. A second try then removes what is left.
            let mut now = case.now();
            now.retain(|path, _| !path.contains(".toolcell-"));
            assert!(now.keys().eq(case.before.keys()), "seed {seed}, step {step}");
            case.apply(&case.undo).unwrap();
            assert_eq!(case.now(), case.before, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn after_a_kill_at_any_step_nothing_is_lost_and_either_way_can_be_finished() {
    for seed in 0..SEEDS {
        for step in 0.. {
            let case = Case::new(seed);
            if with_fault(step, Fault::Kill, || case.apply(&case.undo)).is_none() {
                break;
            }
            let now = case.now();
            for (path, (_, content, _)) in &case.after {
                let is_to_stay = case.before.values().any(|(_, wanted, _)| wanted == content);
                let is_there = now.values().any(|(_, found, _)| found == content);
                assert!(is_there || !is_to_stay, "seed {seed}, step {step}: {path} is lost");
            }
            let (set, wanted) = match step % 2 {
                0 => (&case.undo, &case.before),
                _ => (&case.redo, &case.after),
            };
            case.apply(set).unwrap_or_else(|error| panic!("seed {seed}, step {step}: {error}"));
            assert_eq!(&case.now(), wanted, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_conflict_is_refused_skipped_or_kept_beside() {
    for (on_conflict, names) in
        [(OnConflict::Refuse, 1), (OnConflict::Skip, 2), (OnConflict::KeepBoth, 3)]
    {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a"), "the user's").unwrap();
        let link = |path| {
            let wanted = PathState::Link { target: "b".into(), owner: None };
            Change::new(path, Expected::State(PathState::Nothing), wanted)
        };
        let set = ChangeSet { changes: vec![link("a"), link("other")], on_conflict, run_id: None };
        let outcome = workspace(folder.path()).apply(&set, &SavedContents::default());
        assert_eq!(outcome.is_err(), on_conflict == OnConflict::Refuse);
        let now = snapshot(folder.path());
        assert_eq!((now.len(), &*now["a"].1), (names, "the user's"));
    }
}
