//! The ways in which programs spell a text when they print it inside quotes.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

/// Returns how a printer escapes a character, or `None` if the printer leaves it as it is.
type Printer = fn(char) -> Option<String>;

const LITERAL_PRINTERS: [Printer; 7] =
    [json, ascii_json, python_repr, python_ascii, python_bytes, javascript_console, node_console];
const OTHER_PRINTERS: [Printer; 7] = [
    // Go's JSON is safe to embed in HTML, and PHP's escapes slashes.
    |character| if "<>&".contains(character) { Some(utf16(character)) } else { json(character) },
    |character| after_backslash(character, "/").or_else(|| ascii_json(character)),
    // A shell uses the next two, and Python's `shlex.quote` the third.
    |character| after_backslash(character, "\\\"$`"),
    |character| (character == '\'').then(|| r"'\''".into()),
    |character| (character == '\'').then(|| r#"'"'"'"#.into()),
    // YAML and SQL double a single quote, and CSV a double one.
    |character| (character == '\'').then(|| "''".into()),
    |character| (character == '"').then(|| "\"\"".into()),
];

/// Returns the text and each spelling of it that differs.
///
/// A spelling is often printed as a literal again, as when a dict holds JSON or an exception quotes
/// a `repr`, so those spellings are included. A text of letters and digits has no other spelling.
pub fn spellings(text: &str) -> BTreeSet<String> {
    let mut once = BTreeSet::from([text.to_owned()]);
    once.extend(literals(text));
    once.extend(OTHER_PRINTERS.map(|printer| print(text, printer)));
    let twice = Vec::from_iter(once.iter().flat_map(|spelling| literals(spelling)));
    once.into_iter().chain(twice).collect()
}

/// Whether a printer escapes a single quote depends on the text around the secret, so each
/// spelling is returned both ways.
fn literals(text: &str) -> impl Iterator<Item = String> {
    LITERAL_PRINTERS.into_iter().flat_map(move |printer| {
        let literal = print(text, printer);
        [literal.replace('\'', r"\'"), literal]
    })
}

fn print(text: &str, printer: Printer) -> String {
    let mut printed = String::with_capacity(text.len());
    for character in text.chars() {
        match printer(character) {
            Some(escape) => printed.push_str(&escape),
            None => printed.push(character),
        }
    }
    printed
}

fn after_backslash(character: char, escaped: &str) -> Option<String> {
    escaped.contains(character).then(|| format!("\\{character}"))
}

fn utf16(character: char) -> String {
    character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
}

/// Returns the short escapes that Python, JSON and JavaScript share.
fn common_escape(character: char) -> Option<String> {
    matches!(character, '\\' | '\n' | '\r' | '\t').then(|| character.escape_default().to_string())
}

/// The JavaScript guest's `console.log` prints JSON's escapes, except that of a double quote.
fn javascript_console(character: char) -> Option<String> {
    match character {
        '\u{8}' => Some(r"\b".into()),
        '\u{c}' => Some(r"\f".into()),
        _ => common_escape(character).or_else(|| (character < ' ').then(|| utf16(character))),
    }
}

fn node_console(character: char) -> Option<String> {
    if character.is_control() && !"\u{8}\u{c}\n\r\t".contains(character) {
        return Some(format!("\\x{:02X}", u32::from(character)));
    }
    javascript_console(character)
}

fn json(character: char) -> Option<String> {
    after_backslash(character, "\"").or_else(|| javascript_console(character))
}

/// Python's `json.dumps` prints this by default.
fn ascii_json(character: char) -> Option<String> {
    json(character).or_else(|| (character > '~').then(|| utf16(character)))
}

fn python_ascii(character: char) -> Option<String> {
    common_escape(character).or_else(|| match u32::from(character) {
        0x20..=0x7e => None,
        code @ ..=0xff => Some(format!("\\x{code:02x}")),
        code @ ..=0xffff => Some(format!("\\u{code:04x}")),
        code => Some(format!("\\U{code:08x}")),
    })
}

fn python_repr(character: char) -> Option<String> {
    // These are the Unicode categories that `str.isprintable` rejects.
    static UNPRINTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{Other}\p{Separator}]").expect("the pattern is valid"));
    python_ascii(character).filter(|_| {
        character.is_ascii() || UNPRINTABLE.is_match(character.encode_utf8(&mut [0; 4]))
    })
}

fn python_bytes(character: char) -> Option<String> {
    if character.is_ascii() {
        return python_ascii(character);
    }
    Some(character.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("\\x{byte:02x}")).collect())
}
