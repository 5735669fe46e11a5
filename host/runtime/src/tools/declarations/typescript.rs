//! Writes the types of tools in TypeScript's syntax.

use super::types::{Field, Type};
use super::{Tree, quoted};
use crate::tools::{Catalog, Registered};
use crate::util::text::indented;

const PREAMBLE: &str = include_str!("preamble.d.ts");

fn comment(text: &str) -> String {
    format!("/** {} */", Vec::from_iter(text.split_whitespace()).join(" ").replace("*/", "*\\/"))
}

fn write(kind: &Type, with_comments: bool) -> String {
    let inner = |kind| write(kind, with_comments);
    let field = |Field { key, is_required, description, kind }: &Field| {
        let note = description
            .filter(|_| with_comments)
            .map(|text| comment(text) + " ")
            .unwrap_or_default();
        let key =
            if crate::tools::stubs::identifier(key) == *key { (*key).into() } else { quoted(key) };
        format!(
            "{note}{key}{}: {}",
            if *is_required { "" } else { "?" },
            write(kind, with_comments)
        )
    };
    match kind {
        Type::Any => "any".into(),
        Type::Null => "null".into(),
        Type::Boolean => "boolean".into(),
        Type::Integer | Type::Number => "number".into(),
        Type::String => "string".into(),
        Type::Literals(values) => {
            Vec::from_iter(values.iter().map(ToString::to_string)).join(" | ")
        }
        Type::Union(kinds) => Vec::from_iter(kinds.iter().map(inner)).join(" | "),
        Type::List(item) => format!("Array<{}>", inner(item)),
        Type::Map(value) => format!("Record<string, {}>", inner(value)),
        Type::Record(fields) => {
            format!("{{ {} }}", Vec::from_iter(fields.iter().map(field)).join("; "))
        }
    }
}

fn signature_with(entry: &Registered, with_comments: bool) -> String {
    let optional =
        if entry.stub().parameters.iter().any(|parameter| parameter.required) { "" } else { "?" };
    let input = write(&Type::of(&entry.tool.input_schema), with_comments);
    let output = write(&Type::of(&entry.tool.output_schema), with_comments);
    format!("(args{optional}: {input}) => Promise<{output}>")
}

/// Returns a tool's signature in the short form that models read, without comments.
pub(crate) fn signature(entry: &Registered) -> String {
    format!("{}{}", entry.path, signature_with(entry, false))
}

/// Returns the doc comment and the type of a tool or group.
fn described(node: &Tree) -> (String, String) {
    if let Some(entry) = node.tool {
        return (comment(&entry.tool.description) + "\n", signature_with(entry, true));
    }
    let members = node.members.iter().map(|(name, member)| {
        let (comment, kind) = described(member);
        indented(&format!("{comment}{name}: {kind};"), "  ")
    });
    (String::new(), format!("{{\n{}}}", String::from_iter(members)))
}

/// Returns the text of `host_tools.d.ts`.
pub fn module(catalog: &Catalog) -> String {
    let tree = Tree::of(catalog);
    // Each member is declared under another name and then exported, since a tool's name may be a
    // keyword.
    let members = tree.members.iter().map(|(name, member)| {
        let (comment, kind) = described(member);
        format!("{comment}const ${name}: {kind};\nexport {{ ${name} as {name} }};\n")
    });
    format!(
        "declare module \"host_tools\" {{\n{}}}\n",
        indented(&(PREAMBLE.to_owned() + &String::from_iter(members)), "  ")
    )
}
