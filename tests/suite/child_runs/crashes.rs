//! The host is killed at random points of a tree of runs, and the root is recovered each time.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::host::{Host, assert_printed, script, start_or_recover};
use crate::support::TestFolder;

/// This names the folder of a host that the test has started as a process, in order to kill it.
const FOLDER_VARIABLE: &str = "TOOLCELL_TEST_TREE_FOLDER";
const STEPS: usize = 12;

/// At each step the root, a child and a grandchild append to one file, which the root reads between.
const TREE: &str = r#"for step in range(STEPS):
    seen = len(get('log'))
    add('log', f'r{step} ')
    inner = f"add('log', 'g{step} '); put('out/{step}', ask('g{step}'))"
    outer = f"add('log', 'c{step} '); print(child({inner!r}), end=''); add('log', ask('c{step}') + ' ')"
    print(child(outer), end='')
    assert len(get('log')) > seen
print('done')"#;

/// Three children at a time each rewrite a document that the root has read, and reads again.
const MAP: &str = r#"limit = asyncio.Semaphore(3)
async def work(step):
    async with limit:
        name = f'docs/{step}'
        before = get(name)
        printed = await spawn.aio([f"add('{name}', ask('d{step}')); put('out/{step}', 'x')"])
        assert (printed, get(name)) == ([''], f'{before}D{step}'), printed
async def main():
    await asyncio.gather(*map(work, range(2 * STEPS)))
asyncio.run(main())
print('done')"#;

async fn run_to_end(host: &Host, code: &str) {
    let root = script(&code.replace("STEPS", &STEPS.to_string()));
    let result = start_or_recover(&host.cell, "root", root, |script| script).await;
    assert_printed(&result.unwrap(), "done\n");
}

/// Runs the script if this process is a host that a test has started, and returns whether it is.
async fn serves_as_host(code: &str) -> bool {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else { return false };
    let host = Host::at(folder.into(), |builder| builder);
    host.cell.probe().await.unwrap();
    std::fs::write(host.folder.join("ready"), "").unwrap();
    run_to_end(&host, code).await;
    true
}

/// Starts this test as a host again and again, until one is not killed. Returns the number of kills.
fn kill_until_done(host: &Host, test: &str) -> usize {
    let seed = std::env::var("TOOLCELL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = StdRng::seed_from_u64(seed);
    let test = format!("child_runs::crashes::{test}");
    let kills = (0..).take_while(|_| kill_somewhere(host, &test, &mut random)).count();
    assert!(kills > 0);
    kills
}

/// Starts a host, and kills it at a random point. Returns whether it was still alive to be killed.
fn kill_somewhere(host: &Host, test: &str, random: &mut StdRng) -> bool {
    std::fs::remove_file(host.folder.join("ready")).ok();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test]).env(FOLDER_VARIABLE, &host.folder);
    let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
    // With no answer to wait for, the kill hits the rewinding of the workspace or the replay.
    let due = host.calls_of("ask").len() + random.random_range(0..6);
    let longest_wait = if due == host.calls_of("ask").len() { 80_000 } else { 10_000 };
    let started = Instant::now();
    while !(host.folder.join("ready").exists() && host.calls_of("ask").len() >= due)
        && process.try_wait().unwrap().is_none()
        && started.elapsed() < Duration::from_secs(120)
    {
        std::thread::sleep(Duration::from_millis(1));
    }
    std::thread::sleep(Duration::from_micros(random.random_range(0..longest_wait)));
    process.kill().unwrap();
    let ended = process.wait_with_output().unwrap();
    let was_killed = ended.status.code().is_none();
    assert!(was_killed || ended.status.success(), "{}", String::from_utf8_lossy(&ended.stdout));
    was_killed
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_that_take_turns_at_a_file_repeat_and_lose_nothing() {
    if serves_as_host(TREE).await {
        return;
    }
    let folder = TestFolder::new();
    folder.write("work/log", "");
    let host = Host::new(&folder);
    let kills = kill_until_done(&host, "runs_that_take_turns_at_a_file_repeat_and_lose_nothing");
    run_to_end(&host, TREE).await;

    let log = String::from_iter((0..STEPS).map(|step| format!("r{step} c{step} g{step} C{step} ")));
    let outputs = (0..STEPS).map(|step| format!("out/{step}=G{step}"));
    let mut expected = Vec::from_iter(outputs.chain([format!("log={log}")]));
    expected.sort();
    assert_eq!(host.files(), expected);
    // A kill can only cost the one answer that was on its way.
    let mut asked = host.calls_of("ask");
    assert!(asked.len() <= 2 * STEPS + kills, "{kills} kills, {asked:?}");
    asked.dedup();
    assert_eq!(asked.len(), 2 * STEPS);

    host.cell.undo("root", false).await.unwrap();
    assert_eq!(host.files(), ["log="]);
}

#[tokio::test(flavor = "multi_thread")]
async fn children_that_overlap_repeat_and_lose_nothing() {
    if serves_as_host(MAP).await {
        return;
    }
    let folder = TestFolder::new();
    for step in 0..2 * STEPS {
        folder.write(&format!("work/docs/{step}"), "text ");
    }
    let host = Host::new(&folder);
    let before = host.files();
    let kills = kill_until_done(&host, "children_that_overlap_repeat_and_lose_nothing");

    let of_step = |step| [format!("docs/{step}=text D{step}"), format!("out/{step}=x")];
    let mut expected = Vec::from_iter((0..2 * STEPS).flat_map(of_step));
    expected.sort();
    assert_eq!(host.files(), expected);
    assert!(host.calls_of("ask").len() <= 2 * STEPS + 3 * kills);

    host.cell.undo("root", false).await.unwrap();
    assert_eq!(host.files(), before);
}
