//! Tests `toolcell agent` against model servers on loopback.

mod context;
mod conversations;
mod direct;
mod home;
mod learning;
mod local_servers;
mod protocols;
pub mod provider;
mod recall;
mod service;
mod tokens;
mod trace;
mod turns;

use std::process::Command;

use self::provider::Provider;
use crate::support::{Finished, TestFolder, finish};

const APIS: [&str; 3] = ["anthropic", "openai", "openai-responses"];
const KEY: &str = "sk-test-5f2c9a71d4e8";

impl TestFolder {
    fn agent(&self, provider: &Provider, arguments: &[&str]) -> Command {
        let mut command = self.toolcell(&["agent", "--model", "m", "--base-url", &provider.url]);
        command.args(arguments).env("ANTHROPIC_API_KEY", KEY).env("OPENAI_API_KEY", KEY);
        command
    }

    pub fn ask(&self, provider: &Provider, arguments: &[&str]) -> Finished {
        finish(&mut self.agent(provider, arguments))
    }
}

impl Finished {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }
}
