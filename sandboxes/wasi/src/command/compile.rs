//! Compiles an untrusted program to native code, at a bounded cost.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use toolcell_core::{BackendError, root_cause};
use wasmparser::{FunctionBody, Operator, Parser, Payload};
use wasmtime::component::Component;

use super::{Commands, preview1};
use crate::cache::Cache;

const MAX_COMPILE_TIME: Duration = Duration::from_secs(120);
const MAX_FUNCTIONS: u64 = 200_000;
const MAX_FUNCTION_BYTES: usize = 1 << 20;
/// The compiler tracks every local through every branch, so their product is what it pays for.
const MAX_LOCALS_TIMES_BRANCHES: u64 = 1 << 27;

pub fn refusal(why: impl std::fmt::Display) -> BackendError {
    BackendError::Refused(format!("the program is no WASI command that can run here: {why}"))
}

impl Commands {
    pub(super) async fn load(self: &Arc<Self>, base64: String) -> Result<Component, BackendError> {
        // The version is part of the key, since another release may adapt the same program
        // differently.
        let hash = blake3::Hasher::new()
            .update(env!("CARGO_PKG_VERSION").as_bytes())
            .update(base64.as_bytes())
            .finalize();
        let cache = Cache::new(self.cache.clone(), "program", &hash.to_hex(), &self.engine);
        if let Some(component) = cache.load(&self.engine) {
            return Ok(component);
        }
        let permit = self.compiler.clone().acquire_owned().await;
        let engine = self.engine.clone();
        let compiling = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            cache.load_or_store(&engine, || {
                let wasm = BASE64_STANDARD.decode(base64).map_err(refusal)?;
                check_size(&wasm)?;
                let component =
                    if Parser::is_component(&wasm) { Ok(wasm) } else { preview1::adapt(wasm) };
                engine
                    .precompile_component(&component.map_err(|error| refusal(root_cause(&*error)))?)
                    .map_err(|error| refusal(format!("{error:#}")))
            })
        });
        let too_slow = |_| refusal(format!("it took more than {MAX_COMPILE_TIME:?} to compile"));
        tokio::time::timeout(MAX_COMPILE_TIME, compiling)
            .await
            .map_err(too_slow)?
            .map_err(refusal)?
    }
}

fn check_size(wasm: &[u8]) -> Result<(), BackendError> {
    if !wasm.starts_with(b"\0asm") {
        return Err(refusal("it is not a WebAssembly binary"));
    }
    let mut functions = 0;
    let mut cost = 0;
    for payload in Parser::new(0).parse_all(wasm) {
        let Payload::CodeSectionEntry(body) = payload.map_err(refusal)? else { continue };
        functions += 1;
        cost += compile_cost(&body).map_err(refusal)?;
        let problem = match body.as_bytes().len() {
            bytes if bytes > MAX_FUNCTION_BYTES => {
                format!("a function is larger than the limit of {MAX_FUNCTION_BYTES} bytes")
            }
            _ if functions > MAX_FUNCTIONS => {
                format!("it has more than the limit of {MAX_FUNCTIONS} functions")
            }
            _ if cost > MAX_LOCALS_TIMES_BRANCHES => {
                "it has too many locals and branches to compile; build it with optimisation".into()
            }
            _ => continue,
        };
        return Err(refusal(problem));
    }
    Ok(())
}

/// Estimates the cost of compiling a function, as its locals times its branches.
fn compile_cost(body: &FunctionBody<'_>) -> wasmparser::Result<u64> {
    let locals = body
        .get_locals_reader()?
        .into_iter()
        .map(|group| Ok(u64::from(group?.0)))
        .sum::<wasmparser::Result<u64>>()?;
    let mut branches = 1;
    for operator in body.get_operators_reader()? {
        branches += u64::from(matches!(
            operator?,
            Operator::Block { .. }
                | Operator::Loop { .. }
                | Operator::If { .. }
                | Operator::BrIf { .. }
        ));
    }
    Ok(locals.saturating_mul(branches).min(MAX_LOCALS_TIMES_BRANCHES + 1))
}
