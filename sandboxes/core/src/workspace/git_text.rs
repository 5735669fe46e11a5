//! Takes the credentials out of the text of git's own files.
//!
//! The result has the length of the original, so that it agrees with what `stat` reports.

/// The sections by which a file under any name is recognised as possibly being git's config.
const GIT_SECTIONS: &[&str] = &[
    "alias",
    "branch",
    "core",
    "credential",
    "github",
    "gitlab",
    "http",
    "imap",
    "include",
    "includeif",
    "lfs",
    "remote",
    "sendemail",
    "submodule",
    "url",
    "user",
];
/// GitHub takes a token in place of the user's name, and no token is shorter than this.
const MIN_TOKEN_BYTES: usize = 20;
const WITHHELD: &[u8] = b"# withheld";
pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// One logical line of a config. A line that is commented out is read like any other, since an
/// old token may still be valid.
struct Line {
    /// The section headers that start the line.
    header: Vec<u8>,
    body: Vec<u8>,
}

impl Line {
    fn parse(raw: &[u8]) -> Self {
        let mut text = Vec::with_capacity(raw.len());
        for piece in raw.split_inclusive(|byte| *byte == b'\n') {
            let continued = piece.strip_suffix(b"\\\n").or(piece.strip_suffix(b"\\\r\n"));
            text.extend_from_slice(continued.unwrap_or(piece));
        }
        let mut end = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        while let Some(length) = header_length(&text[end..]) {
            end += length;
        }
        let body = text.split_off(end);
        Self { header: text, body }
    }

    /// Returns the line's key in lower case, and its value as it is written.
    fn setting(&self) -> Option<(String, String)> {
        let body = String::from_utf8_lossy(&self.body);
        let (key, value) = body.split_once('=')?;
        let key = key.trim_start_matches(['#', ';', ' ', '\t']).trim_end();
        Some((key.to_ascii_lowercase(), value.trim().to_owned()))
    }

    fn is_secret(&self) -> bool {
        let Some((key, value)) = self.setting() else { return false };
        let value = value.trim_matches('"').to_ascii_lowercase();
        if matches!(value.as_str(), "" | "true" | "false") {
            return false;
        }
        let has_secret_key = match key.as_str() {
            "extraheader" | "pass" | "smtppass" => true,
            "helper" => {
                let is_gits_own = value.starts_with("store ") || value.starts_with("cache ");
                value.contains([' ', '\t']) && !is_gits_own
            }
            "proxy" => value.contains('@') && !value.contains("://"),
            "username" => value.len() >= MIN_TOKEN_BYTES && !value.contains('@'),
            _ => ["token", "password", "secret", "apikey"].iter().any(|word| key.contains(word)),
        };
        let markers = ["authorization:", "extraheader=", "password=", "token="];
        has_secret_key || markers.iter().any(|marker| value.contains(marker))
    }
}

/// Measures the section header that starts `text`, whose quoted part may hold brackets.
fn header_length(text: &[u8]) -> Option<usize> {
    if !text.trim_ascii_start().starts_with(b"[") {
        return None;
    }
    let mut is_quoted = false;
    let mut bytes = text.iter().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b']' if !is_quoted => return Some(index + 1),
            _ => {}
        }
    }
    None
}

/// Splits a config as git does: a backslash continues a line, except in a comment.
fn logical_lines(content: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    let mut is_comment = false;
    let mut bytes = content.iter().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\n' => {
                lines.push(&content[start..index]);
                start = index + 1;
                is_quoted = false;
                is_comment = false;
            }
            _ if is_comment => {}
            b'\\' if content[index + 1..].starts_with(b"\r\n") => _ = bytes.nth(1),
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b'#' | b';' => is_comment = !is_quoted,
            _ => {}
        }
    }
    lines.push(&content[start..]);
    lines
}

pub fn find(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|window| window == part)
}

/// Removes the name and password from each URL. A name alone can be a token, except for SSH.
fn without_url_credentials(mut text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    while let Some(index) = find(text, b"://") {
        let is_ssh = text[..index].ends_with(b"ssh") || text[..index].ends_with(b"ssh+git");
        let (start, rest) = text.split_at(index + 3);
        let mut authority = rest.split(|byte| *byte == b'/' || byte.is_ascii_whitespace());
        let authority = authority.next().unwrap_or_default();
        let credentials = authority.iter().rposition(|byte| *byte == b'@');
        let credentials = credentials.filter(|end| !is_ssh || authority[..*end].contains(&b':'));
        kept.extend_from_slice(start);
        text = &rest[credentials.map_or(0, |end| end + 1)..];
    }
    kept.extend_from_slice(text);
    kept
}

fn padded(mut text: Vec<u8>, length: usize) -> Vec<u8> {
    text.resize(length, b' ');
    text
}

pub fn redact_config(content: &[u8]) -> Vec<u8> {
    let redact = |raw: &[u8]| {
        let line = Line::parse(raw.strip_suffix(b"\r").unwrap_or(raw));
        let header = without_url_credentials(&line.header);
        let body =
            if line.is_secret() { WITHHELD.to_vec() } else { without_url_credentials(&line.body) };
        if header == line.header && body == line.body {
            return raw.to_vec();
        }
        padded([header, body].concat(), raw.len())
    };
    Vec::from_iter(logical_lines(content).into_iter().map(redact)).join(&b'\n')
}

/// Removes the credentials from `FETCH_HEAD` or a reflog, which quote the URLs that commands were
/// given.
pub fn redact_log(content: &[u8]) -> Vec<u8> {
    if !content.contains(&b'@') || find(content, b"://").is_none() {
        return content.to_vec();
    }
    let lines = content.split(|byte| *byte == b'\n');
    let lines = lines.map(|line| padded(without_url_credentials(line), line.len()));
    Vec::from_iter(lines).join(&b'\n')
}

/// A file that a config names.
pub enum Reference {
    /// Another config, whatever the condition for including it. A relative path starts at the
    /// folder of the config.
    Include(String),
    /// The file of `git credential-store`. A relative path starts at the top of the work tree.
    Store(String),
}

pub fn references(config: &[u8]) -> Vec<Reference> {
    let mut section = String::new();
    let mut found = Vec::new();
    for line in logical_lines(config).into_iter().map(Line::parse) {
        if let Some(name) = section_name(&line.header) {
            section = name;
        }
        let Some((key, value)) = line.setting() else { continue };
        let value = unquoted(&value);
        if key == "path" && section.starts_with("include") {
            found.push(Reference::Include(value));
        } else if key == "helper"
            && let Some((_, file)) = value.split_once("--file")
        {
            found.push(Reference::Store(file.trim_matches(['=', ' ', '\'', '"']).to_owned()));
        }
    }
    found
}

fn section_name(header: &[u8]) -> Option<String> {
    let name = header.splitn(2, |byte| *byte == b'[').nth(1)?;
    let name = name.split(|byte| !byte.is_ascii_alphanumeric()).next()?;
    Some(String::from_utf8_lossy(name).to_ascii_lowercase())
}

fn unquoted(value: &str) -> String {
    let mut text = String::new();
    let mut is_quoted = false;
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => text.extend(characters.next()),
            other => text.push(other),
        }
    }
    text.trim_end().to_owned()
}

/// Whether a file could hold a credential of git's, or lead to one, if a config names it.
pub fn may_hold_secret(content: &[u8]) -> bool {
    let is_git_section = |line: &[u8]| {
        section_name(&Line::parse(line).header).is_some_and(|name| GIT_SECTIONS.contains(&&*name))
    };
    let is_gits =
        content.starts_with(b"http") || logical_lines(content).into_iter().any(is_git_section);
    is_gits && (redact_config(content) != content || !references(content).is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_removed_however_it_is_written() {
        for config in [
            "[http \"https://h/\"]\n\textraheader = AUTHORIZATION: basic quince\n",
            "[http] ExtraHeader=\"X-Key: quince\"",
            "[http]\r\n\textraheader = a \\\r\n quince\r\n",
            "# a note \\\n[http]\nextraheader = quince",
            "[remote \"o\"]\nurl = https://me:quince@h/r\npushurl = https://quince@h/r",
            "[remote \"o\"]\n# url = https://me:a@quince@h/r",
            "[remote \"o\"]\nurl = https://me:qu\\\nince@h/r",
            "[remote \"o\"]\nurl = https://h/r?private_token=quince",
            "[url \"https://x:quince@h/\"]\ninsteadOf = https://h/",
            "[credential]\nhelper = \"!f() { echo password=quince; }; f\"",
            "[http]\nproxy = me:quince@h:3128",
            "\u{feff}[github] token = quince",
        ] {
            let shown = String::from_utf8(redact_config(config.as_bytes())).unwrap();
            assert!(!shown.contains("ince"), "{shown}");
            assert_eq!(shown.len(), config.len());
        }
    }

    #[test]
    fn a_config_without_a_secret_is_unchanged() {
        let config = b"[remote \"o\"]\r\n\turl = ssh://git@h/r\n\turl = git@h:r\n\
            \turl = https://h/a@b\n\
            [user]\n\temail = me@h\n[credential]\n\thelper = cache --timeout 5\n\
            [http]\n\textraheader =\n";
        assert_eq!(redact_config(config), config);
    }
}
