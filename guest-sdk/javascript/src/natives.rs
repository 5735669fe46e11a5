//! `toolcell:native`: what the modules in `js/` need from outside the language.

use std::collections::HashMap;
use std::io::{Read, Write};

use rquickjs::convert::List;
use rquickjs::function::Func;
use rquickjs::module::{Declarations, Exports, ModuleDef};
use rquickjs::{Ctx, Module, Object, Result, TypedArray};
use url::{Url, form_urlencoded, quirks};

use crate::syntax;
use crate::toolcell::guest::host;

pub struct Natives;

impl ModuleDef for Natives {
    fn declare(declarations: &Declarations<'_>) -> Result<()> {
        declarations.declare("default").map(drop)
    }

    fn evaluate<'js>(ctx: &Ctx<'js>, exports: &Exports<'js>) -> Result<()> {
        let all = Object::new(ctx.clone())?;
        all.set(
            "startCall",
            Func::from(|id, request: String| host::start_call(id, request.as_bytes())),
        )?;
        all.set(
            "waitAny",
            Func::from(|milliseconds: Option<f64>| {
                host::wait_any(milliseconds.map(|it| (it * 1e6) as u64)).map(List)
            }),
        )?;
        all.set("cancel", Func::from(host::cancel))?;
        all.set("exit", Func::from(|code: i32| host::exit(code as u8)))?;
        all.set("write", Func::from(write))?;
        all.set("readStdin", Func::from(read_stdin))?;
        all.set("env", HashMap::<_, _>::from_iter(std::env::vars()))?;
        all.set("load", Func::from(load))?;
        all.set("origin", Func::from(syntax::origin))?;
        all.set(
            "encode",
            Func::from(|ctx: Ctx<'js>, text: String| TypedArray::new_copy(ctx, text.as_bytes())),
        )?;
        all.set("decode", Func::from(decode))?;
        all.set("random", Func::from(random))?;
        all.set("parseUrl", Func::from(parse_url))?;
        all.set("changeUrl", Func::from(change_url))?;
        all.set(
            "parseQuery",
            Func::from(|query: String| {
                Vec::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned().map(List))
            }),
        )?;
        all.set(
            "escapeQuery",
            Func::from(|text: String| {
                String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()))
            }),
        )?;
        exports.export("default", all).map(drop)
    }
}

fn write(to_stderr: bool, text: String) -> Result<()> {
    let stream: &mut dyn Write =
        if to_stderr { &mut std::io::stderr() } else { &mut std::io::stdout() };
    Ok(stream.write_all(text.as_bytes()).and_then(|()| stream.flush())?)
}

fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A module that awaits nothing, at once. `import()` would run the script's pending jobs first.
pub fn load<'js>(ctx: Ctx<'js>, name: String) -> Result<Object<'js>> {
    Module::declare(ctx, format!("toolcell:load-{name}"), format!("export * from {name:?}"))?
        .eval()?
        .0
        .namespace()
}

fn decode(bytes: TypedArray<'_, u8>, is_fatal: bool) -> Option<String> {
    // SAFETY: no JavaScript runs while the slice lives.
    let bytes = unsafe { bytes.as_bytes() }?;
    (!is_fatal || str::from_utf8(bytes).is_ok())
        .then(|| String::from_utf8_lossy(bytes).into_owned())
}

fn random(ctx: Ctx<'_>, length: usize) -> Result<TypedArray<'_, u8>> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).expect("the host has randomness");
    TypedArray::new_copy(ctx, bytes)
}

type Parts = HashMap<&'static str, String>;
type Getter = fn(&Url) -> &str;

fn parts(url: &Url) -> Parts {
    let getters: [(_, Getter); 10] = [
        ("href", quirks::href),
        ("protocol", quirks::protocol),
        ("username", quirks::username),
        ("password", quirks::password),
        ("host", quirks::host),
        ("hostname", quirks::hostname),
        ("port", quirks::port),
        ("pathname", quirks::pathname),
        ("search", quirks::search),
        ("hash", quirks::hash),
    ];
    getters
        .into_iter()
        .map(|(name, get)| (name, get(url).into()))
        .chain([("origin", quirks::origin(url))])
        .collect()
}

fn parse_url(text: String, base: Option<String>) -> Option<Parts> {
    let base = base.as_deref().map(Url::parse).transpose().ok()?;
    Some(parts(&Url::options().base_url(base.as_ref()).parse(&text).ok()?))
}

/// As in a browser, a value that does not fit changes nothing.
fn change_url(href: String, part: String, value: String) -> Option<Parts> {
    let url = &mut Url::parse(&href).ok()?;
    match &*part {
        "href" => quirks::set_href(url, &value).ok()?,
        "protocol" => _ = quirks::set_protocol(url, &value),
        "username" => _ = quirks::set_username(url, &value),
        "password" => _ = quirks::set_password(url, &value),
        "host" => _ = quirks::set_host(url, &value),
        "hostname" => _ = quirks::set_hostname(url, &value),
        "port" => _ = quirks::set_port(url, &value),
        "pathname" => quirks::set_pathname(url, &value),
        "search" => quirks::set_search(url, &value),
        "hash" => quirks::set_hash(url, &value),
        _ => {}
    }
    Some(parts(url))
}
