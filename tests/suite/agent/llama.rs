//! Tests the agent against a real llama.cpp server. The server's model is tiny and is steered, so
//! these tests prove only that the protocols work.

use serde_json::json;

use super::APIS;
use crate::support::{TestFolder, assert_has};

#[test]
#[ignore = "needs the server that tests/rigs/llama starts"]
fn a_real_server_streams_a_call_and_answers_from_its_result() {
    let url = std::env::var("TOOLCELL_TEST_LLAMA").expect("run this under tests/rigs/llama");
    for api in APIS {
        let folder = TestFolder::new();
        folder.write("home/config.toml", "[request]\ntemperature = 0\nmax_tokens = 100");
        let flags =
            ["--json", "--tools", "", "--model", "smol", "--provider", api, "--base-url", &url];
        let outcome = folder
            .run(&[&["agent", "Use Python to print 17*23."], &flags[..]].concat())
            .exits(0)
            .json();
        assert_eq!(
            (&outcome["scripts"], &outcome["usage"]["is_estimate"]),
            (&json!(1), &json!(false)),
            "{outcome}"
        );
        assert_has(outcome["answer"].as_str().unwrap(), "391");
        assert!(outcome["usage"]["cache_read_tokens"].as_u64() > Some(0));
    }
}
