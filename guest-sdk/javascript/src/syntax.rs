//! Stripping types, and finding a script's variables.
//!
//! It happens in the sandbox: a parser can be made to overflow its stack or backtrack without end.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::ast::Statement;
use oxc::codegen::{Codegen, CodegenOptions};
use oxc::diagnostics::OxcDiagnostic;
use oxc::parser::Parser;
use oxc::semantic::SemanticBuilder;
use oxc::span::{GetSpan, SourceType};
use oxc::transformer::{TransformOptions, Transformer};
use rquickjs::{Ctx, Error, Result};

/// A line and a column, from 1.
type Place = [u32; 2];

thread_local! {
    /// By file and in order, where each token is now, and where it was written.
    static ORIGINS: RefCell<HashMap<String, Vec<(Place, Place)>>> = RefCell::default();
    /// By file, where `KEEP_VALUE` was put in.
    static INSERTIONS: RefCell<HashMap<String, Place>> = RefCell::default();
}

const KEEP_VALUE: &str = ";$last=(";

pub fn strip_types(ctx: &Ctx<'_>, name: &str, source: &str) -> Result<String> {
    let check = |first: Option<&OxcDiagnostic>| {
        first.map_or(Ok(()), |it| Err(syntax_error(ctx, name, source, it)))
    };
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, source, SourceType::ts().with_module(true)).parse();
    check(parsed.diagnostics.first())?;
    let mut program = parsed.program;
    let scoping = SemanticBuilder::new_compiler()
        .with_enum_eval(true)
        .build(&program)
        .semantic
        .into_scoping();
    let options = TransformOptions::default();
    check(
        Transformer::new(&allocator, Path::new(name), &options)
            .build_with_scoping(scoping, &mut program)
            .diagnostics
            .first(),
    )?;

    let options =
        CodegenOptions { source_map_path: Some(name.into()), ..CodegenOptions::default() };
    let written = Codegen::new().with_options(options).build(&program);
    let tokens = written.map.iter().flat_map(|map| map.get_tokens());
    let origins = tokens
        .map(|it| {
            (
                [it.get_dst_line() + 1, it.get_dst_col() + 1],
                [it.get_src_line() + 1, it.get_src_col() + 1],
            )
        })
        .collect();
    ORIGINS.with_borrow_mut(|all| all.insert(name.into(), origins));
    Ok(written.code)
}

fn syntax_error(ctx: &Ctx<'_>, name: &str, source: &str, problem: &OxcDiagnostic) -> Error {
    let offset = problem.labels.iter().next().map_or(0, |label| label.offset() as usize);
    let before = &source[..source.floor_char_boundary(offset)];
    let (line, column) = (
        before.split('\n').count(),
        before.rsplit('\n').next().unwrap_or_default().chars().count() + 1,
    );
    let made = crate::own(ctx, "syntaxError")
        .and_then(|it| it.call((&*problem.message, format!("{name}:{line}:{column}"))));
    made.map_or_else(|error| error, |error| ctx.throw(error))
}

/// Where the user wrote what now stands here.
pub fn origin(file: String, line: u32, column: u32) -> Vec<u32> {
    let column = match INSERTIONS.with_borrow(|all| all.get(&file).copied()) {
        Some([at_line, at]) if at_line == line && column > at => {
            column.saturating_sub(KEEP_VALUE.len() as u32).max(at)
        }
        _ => column,
    };
    ORIGINS.with_borrow(|all| {
        let origins = all.get(&file).map_or(&[][..], Vec::as_slice);
        let (before, after) =
            origins.split_at(origins.partition_point(|(now, _)| *now <= [line, column]));
        let nearest =
            before.last().into_iter().chain(after.first()).find(|(now, _)| now[0] == line);
        nearest.map_or([line, column], |(_, written)| *written).into()
    })
}

/// Returns the source with its last statement, if that is an expression, stored in `$last`.
pub fn keeping_last_value(name: &str, source: String) -> String {
    INSERTIONS.with_borrow_mut(|all| all.remove(name));
    // Parsing costs more than a short script, and the usual ending needs none.
    if source.trim_end().rsplit('\n').next().is_some_and(|line| line.starts_with("console.")) {
        return source;
    }
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, &source, SourceType::mjs()).parse();
    let body = if parsed.diagnostics.is_empty() { &parsed.program.body[..] } else { &[] };
    let [.., Statement::ExpressionStatement(last)] = body else { return source.clone() };
    let (before, rest) = source.split_at(last.span.start as usize);
    let (expression, after) =
        rest.split_at((last.expression.span().end - last.span.start) as usize);
    let (line, start) =
        (before.split('\n').count(), before.rsplit('\n').next().unwrap_or_default());
    INSERTIONS
        .with_borrow_mut(|all| all.insert(name.into(), [line as u32, start.len() as u32 + 1]));
    format!("{before}{KEEP_VALUE}{expression}){after}")
}

/// Code to append, through which a session's later scripts reach this one's top-level variables.
/// It is a function, since those exist even if the script throws before its end.
pub fn export_of_bindings(source: &str) -> String {
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, source, SourceType::mjs()).parse();
    if !parsed.diagnostics.is_empty() {
        return String::new();
    }
    let scoping = SemanticBuilder::new().build(&parsed.program).semantic.into_scoping();
    let names =
        scoping.iter_bindings_in(scoping.root_scope_id()).map(|symbol| scoping.symbol_name(symbol));
    let accessors = String::from_iter(names.map(|name| {
        format!("get {name}() {{ return {name} }}, set {name}($value) {{ {name} = $value }},")
    }));
    include_str!("../js/bindings.js").replace("/* accessors */", &accessors)
}
