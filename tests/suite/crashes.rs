//! The host is killed at random points of a script that pays, and the run is resumed each time.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::support::{TestFolder, assert_has};

const KILLS: usize = 200;
const PAYMENTS: usize = 50;

/// A mock payment service. It pays whatever it is asked to, so a repeated request is a second
/// payment.
struct Ledger {
    address: SocketAddr,
    /// Each payment is kept as its idempotency key and its text.
    payments: Arc<Mutex<Vec<(String, String)>>>,
}

impl Ledger {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ledger = Self { address: listener.local_addr().unwrap(), payments: Arc::default() };
        let payments = ledger.payments.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                payments
                    .lock()
                    .unwrap()
                    .extend(read_payment(&stream).ok().filter(|(_, text)| !text.is_empty()));
                stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").ok();
            }
        });
        ledger
    }

    /// Returns the payments once none is still on its way. Requests are served in turn, so it is
    /// enough to wait for the answer to an empty one.
    fn settled(&self) -> Vec<(String, String)> {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.write_all(b"\r\n").unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
        self.payments.lock().unwrap().clone()
    }

    fn count(&self) -> usize {
        self.payments.lock().unwrap().len()
    }
}

fn read_payment(stream: &TcpStream) -> io::Result<(String, String)> {
    let (mut request, mut key, mut body) = (BufReader::new(stream), String::new(), Vec::new());
    for line in request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
        match line.split_once(": ") {
            Some(("idempotency-key", value)) => key = value.into(),
            Some(("content-length", value)) => body.resize(value.parse().unwrap(), 0),
            _ => {}
        }
    }
    request.read_exact(&mut body)?;
    Ok((key, String::from_utf8(body).unwrap()))
}

/// Kills the command at a random point, and returns whether it was still alive to be killed.
fn kill_somewhere(mut command: Command, ledger: &Ledger, random: &mut StdRng) -> bool {
    // With no payment to wait for, the kill hits the start, the rewind of the workspace or the
    // replay.
    let more = if random.random_bool(0.3) { 0 } else { random.random_range(1..25) };
    let delay =
        Duration::from_micros(random.random_range(0..if more == 0 { 80_000 } else { 4_000 }));
    let due = ledger.count() + more;
    let mut host = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while ledger.count() < due && host.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_micros(100));
    }
    std::thread::sleep(delay);
    host.kill().unwrap();
    let ended = host.wait_with_output().unwrap();
    let was_killed = ended.status.signal().is_some();
    assert!(was_killed || ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    was_killed
}

/// Does what a user would: asks the ledger about each write in doubt, and says what became of it.
fn findings(folder: &TestFolder, run: &Value, ledger: &Ledger) -> Vec<String> {
    let paid = BTreeSet::from_iter(ledger.settled().into_iter().map(|(key, _)| key));
    let unknown = run["calls"].as_array().unwrap().iter().filter(|call| call["state"] == "unknown");
    let findings = Vec::from_iter(unknown.map(|call| {
        let was_paid = paid.contains(call["idempotency_key"].as_str().unwrap());
        format!("--{}={}", if was_paid { "done" } else { "not-done" }, call["number"])
    }));
    if !findings.is_empty() {
        let refused = folder.run(&["runs", "resume", "last"]);
        assert_has(&refused.stderr, "the outcome of a write is unknown");
        assert_eq!((refused.code, ledger.settled().len()), (125, paid.len()));
    }
    findings
}

#[test]
fn no_payment_or_line_is_repeated_or_lost() {
    let seed = std::env::var("TOOLCELL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut kills, mut doubts, mut runs) =
        (StdRng::seed_from_u64(seed), 0, Vec::new(), 0);
    assert_eq!(TestFolder::new().run(&["run", "-c", "'so that the guest is compiled'"]).code, 0);
    while kills < KILLS {
        let (folder, ledger) = (TestFolder::new(), Ledger::start());
        folder.write("payments.py", include_str!("scripts/payments.py"));
        folder.write("books/paid.txt", "opening balance\n");
        let address = format!("http://{}/", ledger.address);
        let start = [
            "run",
            "payments.py",
            "--workspace=books",
            "--write",
            "--allow-host=127.0.0.1",
            "--",
            &address,
        ];
        let run = loop {
            let shown = folder.run(&["runs", "show", "last", "--json"]);
            let command = match serde_json::from_str::<Value>(&shown.stdout) {
                Ok(run) if run["state"] == "finished" => break run,
                Ok(run) => {
                    let findings = findings(&folder, &run, &ledger);
                    let mut resume = folder.toolcell(&["runs", "resume", "last"]);
                    resume.args(&findings);
                    doubts.extend(findings);
                    resume
                }
                Err(_) => {
                    assert_has(&shown.stderr, "there is no such run");
                    folder.toolcell(&start)
                }
            };
            kills += usize::from(kill_somewhere(command, &ledger, &mut random));
        };
        assert_eq!(run["result"]["output"], "all paid\n", "{}", run["result"]);

        let mut paid = Vec::from_iter(ledger.settled().into_iter().map(|(_, text)| text));
        let numbers =
            BTreeSet::from_iter(paid.iter().map(|text| text.split(' ').next().unwrap().to_owned()));
        assert_eq!((paid.len(), numbers.len()), (PAYMENTS, PAYMENTS));
        paid.push("opening balance".into());
        let mut lines = Vec::from_iter(folder.read("books/paid.txt").lines().map(str::to_owned));
        paid.sort();
        lines.sort();
        assert_eq!(lines, paid);

        folder.run(&["runs", "undo", "last"]);
        assert_eq!(folder.read("books/paid.txt"), "opening balance\n");
        assert_eq!(folder.path("books").read_dir().unwrap().count(), 1);
        runs += 1;
    }
    let done = doubts.iter().filter(|doubt| doubt.starts_with("--done")).count();
    println!(
        "{kills} kills in {runs} runs; of {} writes in doubt, {done} had been made",
        doubts.len()
    );
    assert!(done > 0, "no kill came between a payment and its record");
}
