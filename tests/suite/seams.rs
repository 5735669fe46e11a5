//! What sessions, replay and undo rest on, used as a backend's caller would.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use toolcell::Limits;
use toolcell::backend::*;
use toolcell_core::workspace::{Change, Grant, Observer};
use toolcell_core::{Sources, Workspace};
use toolcell_wasi::{WasiBackend, WasiOptions};

use crate::support::cache;

#[derive(Default)]
struct Printed(Mutex<Vec<u8>>);

#[async_trait]
impl Output for Printed {
    fn has_room(&self) -> bool {
        true
    }

    async fn ready(&self) {}

    fn write(&self, stream: OutputStream, bytes: &[u8]) {
        if stream == OutputStream::Stdout {
            self.0.lock().unwrap().extend(bytes);
        }
    }
}

struct NoTools;

impl Bridge for NoTools {
    fn serve(self: Arc<Self>, request: HostRequest) -> BoxFuture<'static, HostResponse> {
        panic!("unexpected {request:?}")
    }
}

struct Recording;

impl Sources for Recording {
    fn wall_clock(&self) -> Duration {
        Duration::from_secs(1_000_000)
    }

    fn monotonic_clock(&self) -> Duration {
        Duration::ZERO
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(7);
    }
}

fn spec(observer: Option<Observer>) -> SandboxSpec {
    SandboxSpec::new(
        Limits::default(),
        Arc::new(Workspace::new(Grant::default(), 1 << 20, observer)),
    )
}

async fn start(spec: SandboxSpec) -> Box<dyn Sandbox> {
    let backend = WasiBackend::new(WasiOptions { cache: cache(), pooled: false, progress: None });
    backend.start(spec).await.unwrap()
}

async fn execute(sandbox: &mut dyn Sandbox, source: &str) -> String {
    let program = Program {
        source: source.into(),
        name: "cell.py".into(),
        args: vec![],
        local_imports: true,
        last: false,
    };
    let (printed, control) = (Arc::new(Printed::default()), Control::new(Duration::MAX));
    sandbox
        .execute(Execution::new(program, printed.clone(), Arc::new(NoTools), control))
        .await
        .unwrap();
    String::from_utf8(printed.0.lock().unwrap().clone()).unwrap()
}

#[tokio::test]
async fn a_sandbox_keeps_its_state_across_programs_and_exceptions() {
    let mut sandbox = start(spec(None)).await;
    assert_eq!(execute(&mut *sandbox, "x = 41; print('set'); 1 / 0").await, "set\n");
    assert_eq!(execute(&mut *sandbox, "print(x + 1)").await, "42\n");
}

#[tokio::test]
async fn the_clock_and_randomness_come_from_the_host() {
    let mut printed = Vec::new();
    for _ in 0..2 {
        let mut spec = spec(None);
        spec.sources = Arc::new(Recording);
        let source = "import random, time, uuid; print(time.time(), random.random(), uuid.uuid4())";
        printed.push(execute(&mut *start(spec).await, source).await);
    }
    assert!(printed[0].starts_with("1000000.0 "), "{printed:?}");
    assert_eq!(printed[0], printed[1]);
}

#[tokio::test]
async fn an_observer_sees_each_change_first_and_can_prevent_it() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let observer = Box::new(move |change: Change<'_>| {
        log.lock().unwrap().push(format!("{change:?}"));
        if matches!(change, Change::Remove(_)) { Err(std::io::Error::other("no")) } else { Ok(()) }
    });
    let mut sandbox = start(spec(Some(observer))).await;
    execute(
        &mut *sandbox,
        "import os; open('a', 'w').write('x'); os.rename('a', 'b'); os.remove('b')",
    )
    .await;
    assert_eq!(
        *seen.lock().unwrap(),
        [r#"Create("a")"#, r#"Rename { from: "a", to: "b" }"#, r#"Remove("b")"#]
    );
    assert_eq!(sandbox.files().unwrap().read("b", 10).unwrap(), b"x");
}
