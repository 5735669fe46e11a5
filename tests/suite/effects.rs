//! Tests how the declared effects of tools govern ordering, retries, fallbacks and grants.

mod failures;

use std::num::NonZeroU16;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::sync::Barrier;
use toolcell::{Call, CellBuilder, Effects, RunResult, Tool, ToolError};

use crate::support::{TestFolder, assert_has, cell};

fn tool<F>(
    name: &str,
    effects: Effects,
    function: impl Fn(Value, Call) -> F + Send + Sync + 'static,
) -> Tool
where
    F: Future<Output = Result<Value, ToolError>> + Send + 'static,
{
    let schema = json!({"type": "object", "properties": {"id": {}, "value": {}}});
    Tool::with_call(name, "", function).input_schema(schema).effects(effects)
}

async fn gather(builder: CellBuilder, calls: &str) -> RunResult {
    let code =
        format!("import asyncio; from host_tools import *; print(await asyncio.gather({calls}))");
    builder.build().unwrap().run(code).await.unwrap()
}

#[tokio::test]
async fn calls_on_one_resource_keep_their_order() {
    let stored = Arc::new(AtomicI64::new(0));
    let (written, order) = (stored.clone(), || Effects::default().resource("order:{id}"));
    let put = tool("put", order(), move |arguments, _| {
        let (written, value) = (written.clone(), arguments["value"].as_i64().unwrap());
        async move {
            tokio::time::sleep(Duration::from_millis(value as u64)).await;
            Ok(written.swap(value, SeqCst).into())
        }
    });
    let get = tool("get", order().read_only(true), move |_, _| {
        std::future::ready(Ok(stored.load(SeqCst).into()))
    });
    let calls = "get.aio(7), put.aio(7, 90), get.aio('7'), put.aio(7.0, 1), get.aio(7)";
    assert_eq!(gather(cell().tool(put).tool(get), calls).await.output, "[0, 0, 90, 90, 1]\n");
}

/// Gathering calls gives the same result as making them in turn, whatever the calls are and however
/// long each takes.
#[tokio::test]
async fn any_gathered_calls_act_as_if_made_in_turn() {
    let stored = Arc::new(Mutex::new([0; 3]));
    let access = |name, effects: Effects| {
        let stored = stored.clone();
        tool(name, effects.resource("order:{id}"), move |arguments, _| {
            let (stored, [id, value]) =
                (stored.clone(), ["id", "value"].map(|key| arguments[key].as_u64().unwrap()));
            async move {
                tokio::time::sleep(Duration::from_millis(value % 5)).await;
                let slot = &mut stored.lock().unwrap()[id as usize];
                Ok(if name == "put" { std::mem::replace(slot, value) } else { *slot }.into())
            }
        })
    };
    let cell = cell()
        .tool(access("put", Effects::default()))
        .tool(access("get", Effects::default().read_only(true)));
    let (cell, mut model) = (cell.build().unwrap(), [0; 3]);
    for seed in 0..40 {
        let mut random = StdRng::seed_from_u64(seed);
        let (calls, expected): (Vec<_>, Vec<_>) = (0..30)
            .map(|_| {
                let (writes, id, value) = (
                    random.random_bool(0.4),
                    random.random_range(0..3),
                    random.random_range(1..1000),
                );
                let found =
                    if writes { std::mem::replace(&mut model[id], value) } else { model[id] };
                (format!("{}.aio({id}, {value})", if writes { "put" } else { "get" }), found)
            })
            .unzip();
        let code = format!(
            "import asyncio; from host_tools import *; print(await asyncio.gather({}))",
            calls.join(", ")
        );
        assert_eq!(cell.run(code).await.unwrap().output, format!("{expected:?}\n"), "seed {seed}");
    }
}

#[tokio::test]
async fn reads_other_resources_and_undeclared_calls_overlap() {
    let barrier = Arc::new(Barrier::new(14));
    let meet = |name, effects| {
        let barrier = barrier.clone();
        tool(name, effects, move |_, _| {
            let barrier = barrier.clone();
            async move { Ok(barrier.wait().await.is_leader().into()) }
        })
    };
    let order = || Effects::default().resource("order:{id}");
    let builder = cell()
        .tool(meet("get", order().read_only(true)))
        .tool(meet("put", order()))
        .tool(meet("any", Effects::default()));
    let result = gather(
        builder,
        "*(get.aio(1) for _ in range(10)), put.aio(2), put.aio(3), any.aio(), any.aio()",
    )
    .await;
    assert_eq!(result.output.matches("False").count(), 13, "{result:?}");
}

/// Returns a tool that fails its first two calls, and the list in which it records each call's key.
fn flaky(name: &str, effects: Effects) -> (Tool, Arc<Mutex<Vec<String>>>) {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let seen = keys.clone();
    let function = move |_, call: Call| {
        let mut seen = seen.lock().unwrap();
        seen.push(call.idempotency_key);
        std::future::ready(if seen.len() > 2 {
            Ok("paid".into())
        } else {
            Err(ToolError::new("busy"))
        })
    };
    (tool(name, effects, function), keys)
}

#[tokio::test]
async fn only_what_may_be_repeated_is_retried_and_keeps_its_key() {
    let (pay, keys) =
        flaky("pay", Effects::default().idempotent(true).retries(2).resource("ledger"));
    assert_eq!(gather(cell().tool(pay), "pay.aio(), pay.aio()").await.output, "['paid', 'paid']\n");
    let keys = keys.lock().unwrap().clone();
    assert!(
        keys.len() == 4 && keys[0] == keys[1] && keys[0] == keys[2] && keys[0] != keys[3],
        "{keys:?}"
    );

    let (pay, keys) = flaky("shop.pay", Effects::default());
    let result =
        gather(cell().tool(pay).effects("shop", Effects::default().retries(2)), "shop.pay.aio()")
            .await;
    assert_has(&result.error.unwrap(), "busy");
    assert_eq!(keys.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_fallback_passes_the_gate_and_is_disclosed() {
    let builder = || {
        let mirror = tool("mirror", Effects::default(), |arguments, _| async move {
            Ok(arguments["id"].clone())
        });
        cell()
            .tool(flaky("find", Effects::default().read_only(true).fallback("mirror")).0)
            .tool(mirror)
    };
    let result = gather(builder(), "find.aio(5)").await;
    assert_eq!(result.output, "[5]\n");
    assert_has(&result.warning.unwrap(), "mirror answered in place of find");
    assert_has(
        &gather(builder().only_tools(["find"]), "find.aio(5)").await.error.unwrap(),
        "not granted",
    );
}

#[tokio::test]
async fn a_group_bounds_the_calls_of_all_runs() {
    let running = Arc::new(AtomicUsize::new(0));
    let count = |name, effects: Effects| {
        let running = running.clone();
        tool(name, effects.group("database"), move |_, _| {
            let running = running.clone();
            async move {
                running.fetch_add(1, SeqCst);
                tokio::time::sleep(Duration::from_millis(5)).await;
                Ok(running.fetch_sub(1, SeqCst).into())
            }
        })
    };
    let two = Effects::default().concurrency(NonZeroU16::new(2).unwrap());
    let cell = cell().tool(count("a", two)).tool(count("b", Effects::default())).build().unwrap();
    let code = "import asyncio; from host_tools import *; print(max(await asyncio.gather(*(t.aio() for t in [a, b] * 5))))";
    let (first, second) = tokio::join!(cell.run(code), cell.run(code));
    assert_eq!(first.unwrap().output.max(second.unwrap().output), "2\n");
}

#[tokio::test]
async fn a_tool_that_steers_the_agent_needs_its_own_grant() {
    let builder = || {
        cell().tool(tool("agent.forget", Effects::default().steers_agent(true), |_, _| async {
            Ok(1.into())
        }))
    };
    let call = "call.aio('agent.forget')";
    assert_has(&gather(builder(), call).await.error.unwrap(), "not granted");
    assert!(builder().only_tools(["agent"]).build().is_err());
    assert_eq!(gather(builder().only_tools(["agent.forget"]), call).await.output, "[1]\n");
}

#[test]
fn the_config_declares_effects() {
    let folder = TestFolder::new();
    let tool = "[tool.key]\ncommand = ['printenv', 'TOOLCELL_IDEMPOTENCY_KEY']\n";
    let run = |effects: &str| {
        folder.write("home/config.toml", format!("{tool}{effects}"));
        folder.run(&["run", "--max-writes", "0", "-c", "from host_tools import key; print(key())"])
    };
    assert_has(&run("").stderr, "read_only");
    assert!(run("[effects.key]\nread_only = true").stdout.ends_with("-1\n\n"));
    assert_has(&run("[effects.kye]\nread_only = true").stderr, "no tool named \"kye\"");
    assert_has(&run("[effects.key]\nrate = 0").stderr, "rate must be");
    assert_has(&run("[effects.key]\nresource = '{absent}'").stderr, "no argument of it");
}
