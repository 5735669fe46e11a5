//! The JavaScript guest: QuickJS, behind the same interface as the Python guest.

mod modules;
mod natives;
mod syntax;

use std::cell::OnceCell;

use rquickjs::function::Args;
use rquickjs::{Context, Ctx, Function, Module, Object, Persistent, Promise, Runtime, Value, qjs};

wit_bindgen::generate!({ path: "../protocol/wit" });

/// Less than the linker's, so that QuickJS raises an error before the guest would trap.
const STACK_BYTES: usize = 3 << 20;
/// For when not even the report of an error can be made.
const OUT_OF_MEMORY: &str = r#"{"exit_code":1,"exception":{"kind":"MemoryError","message":"","traceback":"InternalError: out of memory\n"}}"#;

thread_local! {
    static MAIN: OnceCell<Persistent<Object<'static>>> = const { OnceCell::new() };
    static CONTEXT: OnceCell<Context> = const { OnceCell::new() };
}

struct JavaScript;
export!(JavaScript);

impl Guest for JavaScript {
    fn execute(program: String) -> String {
        let context =
            CONTEXT.with(|it| it.get_or_init(|| start().expect("QuickJS starts")).clone());
        context.with(|ctx| run(&ctx, program)).unwrap_or_else(|_| OUT_OF_MEMORY.into())
    }
}

fn start() -> rquickjs::Result<Context> {
    std::env::set_current_dir(modules::WORKSPACE)?;
    let runtime = Runtime::new()?;
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_loader(modules::Modules, modules::Modules);
    runtime.set_host_promise_rejection_tracker(Some(Box::new(
        |ctx, promise, reason, is_handled| {
            own(&ctx, "trackRejection")
                .and_then(|it| it.call::<_, ()>((promise, reason, is_handled)))
                .ok();
        },
    )));
    let context = Context::full(&runtime)?;
    let main = context.with(|ctx| {
        natives::load(ctx.clone(), "toolcell:main".into()).map(|it| Persistent::save(&ctx, it))
    })?;
    MAIN.with(|it| it.set(main).ok());
    Ok(context)
}

/// A function of `js/main.js`.
fn own<'js>(ctx: &Ctx<'js>, name: &str) -> rquickjs::Result<Function<'js>> {
    let main = MAIN.with(|it| it.get().cloned()).ok_or(rquickjs::Error::Unknown)?;
    main.restore(ctx)?.get(name)
}

fn run<'js>(ctx: &Ctx<'js>, program: String) -> rquickjs::Result<String> {
    let call = |name: &str, values: &[Value<'js>]| {
        let mut arguments = Args::new(ctx.clone(), values.len());
        arguments.push_args(values.iter().cloned())?;
        own(ctx, name)?.call_arg::<Value>(arguments)
    };
    let program = ctx.json_parse(program)?;
    call("begin", std::slice::from_ref(&program))?;
    let mut script = None;
    match evaluate(ctx, &program.get()?) {
        Ok((module, promise)) => {
            script = module.namespace().ok();
            call("watch", &[promise.into_value()])?
        }
        Err(_) => call("fail", &[ctx.catch()])?,
    };
    loop {
        if run_jobs(ctx).is_err() {
            call("fail", &[ctx.catch()])?;
        }
        if !call("turn", &[])?.get::<bool>()? {
            return call("end", &Vec::from_iter(script.map(Object::into_value)))?.get();
        }
    }
}

/// `Runtime` has a safe way, which cannot be used while a context is entered.
fn run_jobs(ctx: &Ctx<'_>) -> rquickjs::Result<()> {
    loop {
        // SAFETY: `ctx` is live, and holds its runtime's lock.
        match unsafe {
            qjs::JS_ExecutePendingJob(
                qjs::JS_GetRuntime(ctx.as_raw().as_ptr()),
                &mut std::ptr::null_mut(),
            )
        } {
            0 => return Ok(()),
            ..0 => return Err(rquickjs::Error::Exception),
            _ => {}
        }
    }
}

fn evaluate<'js>(
    ctx: &Ctx<'js>,
    program: &Object<'js>,
) -> rquickjs::Result<(Module<'js, rquickjs::module::Evaluated>, Promise<'js>)> {
    let (name, mut source): (String, String) = (program.get("name")?, program.get("source")?);
    if program.get::<_, String>("language")? == "typescript" {
        source = syntax::strip_types(ctx, &name, &source)?;
    }
    source = syntax::keeping_last_value(&name, source);
    if !program.get::<_, bool>("last")? {
        source += &syntax::export_of_bindings(&source);
    }
    Module::declare(ctx.clone(), name, source)?.eval()
}
