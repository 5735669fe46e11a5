//! Runs shell commands in a sandbox.
//!
//! Each command gets a fresh shell. The host keeps the working directory and the exported
//! variables, and passes them to the next command.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toolcell_core::{Command, Process, Shell};

use crate::messages;
use crate::stream::{Child, Instruction, Role, Stream, exit_code};

const MAX_STATE_BYTES: u64 = 1 << 20;

/// The shell state that carries over between commands. The host does not validate it, because it
/// only goes back to the sandbox that it came from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct State {
    directory: Option<String>,
    exports: Option<String>,
}

#[derive(Serialize)]
struct Job {
    command: String,
    workdir: Option<String>,
    state: State,
}

#[derive(Deserialize)]
struct Outcome {
    exit_code: u8,
    /// The parts of the state that the command changed. The others are `None`.
    changed: State,
}

pub struct NativeShell {
    stream: Arc<Stream>,
    state: Arc<Mutex<State>>,
}

impl NativeShell {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self { stream, state: Arc::default() }
    }
}

impl Shell for NativeShell {
    fn directory(&self) -> Option<String> {
        // The state carries the path's bytes as Latin-1.
        let directory = self.state.lock().directory.clone()?;
        let bytes = Vec::from_iter(directory.chars().map(|character| character as u8));
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn start(&self, command: Command) -> Process {
        let Child { id, exited, mut inputs, mut outputs } = self.stream.spawn(Role::Command, 2, 2);
        let mut jobs = inputs.remove(0);
        let stdin = inputs.remove(0);
        let mut outcomes = outputs.remove(0);
        let output = outputs.remove(0);
        let job = Job {
            command: command.line,
            workdir: command.workdir,
            state: self.state.lock().clone(),
        };
        let stream = self.stream.clone();
        let state = self.state.clone();
        let channel = output.channel;

        let ended = async move {
            let mut outcome = pin!(async {
                messages::send(&mut jobs, &job, &[]).await?;
                messages::receive::<Outcome>(&mut outcomes, MAX_STATE_BYTES, 0).await
            });
            let code = match outcome.as_mut().await {
                Ok((Outcome { exit_code, changed }, _)) => {
                    if !command.is_background {
                        let mut state = state.lock();
                        state.directory = changed.directory.or(state.directory.take());
                        state.exports = changed.exports.or(state.exports.take());
                    }
                    Ok(exit_code)
                }
                Err(_) => match exited.await {
                    Ok(code @ ..0) => Ok(exit_code(code)),
                    Ok(_) => Err(io::Error::other("the command could not be started")),
                    Err(_) => Err(io::Error::other("the sandbox was lost")),
                },
            };
            stream.send_instruction(&Instruction::Finish { channel });
            code
        };
        let stream = self.stream.clone();
        Process::new(stdin, output, ended, move || {
            stream.send_instruction(&Instruction::Kill { child: id })
        })
    }
}
