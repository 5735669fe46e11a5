//! Establishes who has sent a mail. Anybody can write any `From`, so it counts only together with
//! the verdict of the account's own server, in an `Authentication-Results` header (RFC 8601).

use std::sync::LazyLock;

use lettre::Address;
use regex::Regex;
use toolcell_runtime::clip;

/// This is stricter than the standard, since a form that two programs could read differently would
/// let a sender be verified under one address and admitted under another.
static MAILBOX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:[^@<>,;:]*<([^<>]+)>|([^<>]+))$").expect("the pattern is valid")
});

/// Parses a bare address, and puts it in lower case.
pub fn parse_address(text: &str) -> Option<Address> {
    let text = text.trim().to_ascii_lowercase();
    let is_plain = text.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '"' | '[' | '\\'));
    text.parse().ok().filter(|_| is_plain)
}

/// Returns the address in these `From` headers, if they are one header with one address.
pub fn only_address(headers: &[String]) -> Option<Address> {
    let [header] = headers else { return None };
    let header = without_free_text(header)?;
    let found = MAILBOX.captures(header.trim())?;
    parse_address(found.get(1).or(found.get(2))?.as_str())
}

/// Checks that a mail comes from `domain`. `header` is the topmost `Authentication-Results`, since
/// the account's server writes its own above any that the mail has brought along.
pub fn verify(domain: &str, header: Option<&str>, authserv_id: &str) -> Result<(), String> {
    let header = header.ok_or("it has no Authentication-Results header")?;
    let header = without_free_text(header).ok_or("its Authentication-Results are malformed")?;
    let header = header.to_ascii_lowercase().replace('"', "");
    let mut clauses = header.split(';');
    let author =
        clauses.next().and_then(|first| first.split_whitespace().next()).unwrap_or_default();
    if !author.eq_ignore_ascii_case(authserv_id) {
        let author = clip(author, 100);
        return Err(format!(
            "its topmost Authentication-Results are by {author:?}, not by {authserv_id:?}"
        ));
    }

    let (mut is_proven, mut dmarc_verdicts) = (false, 0);
    for clause in clauses {
        let mut pairs = clause.split_whitespace().filter_map(|pair| pair.split_once('='));
        let Some((method, verdict)) = pairs.next() else { continue };
        let properties: Vec<_> = pairs.collect();
        let value = |key| properties.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        let proven = match method {
            "dmarc" => value("header.from"),
            "dkim" => value("header.d").or(value("header.i")),
            _ => continue,
        };
        dmarc_verdicts += usize::from(method == "dmarc");
        if dmarc_verdicts > 1 || (method, verdict) == ("dmarc", "fail") {
            return Err("it has failed DMARC".into());
        }
        is_proven |= verdict == "pass"
            && proven.and_then(|signer| signer.rsplit('@').next()) == Some(domain);
    }
    is_proven.then_some(()).ok_or_else(|| format!("neither DMARC nor DKIM has passed for {domain}"))
}

/// Removes a header's comments, and blanks out what its quoted strings hold beside letters, digits,
/// dots and hyphens. A sender chooses those texts, and they could pass for an address or a verdict.
fn without_free_text(header: &str) -> Option<String> {
    let (mut rest, mut plain) = (header.chars(), String::new());
    let (mut comments, mut is_quoted) = (0_usize, false);
    while let Some(c) = rest.next() {
        match c {
            '\\' if is_quoted || comments > 0 => {
                rest.next()?;
                plain.extend(is_quoted.then_some('_'));
            }
            '"' if comments == 0 => {
                is_quoted = !is_quoted;
                plain.push(c);
            }
            _ if is_quoted => {
                plain.push(if c.is_alphanumeric() || ".-".contains(c) { c } else { '_' })
            }
            '(' => comments += 1,
            ')' => {
                comments = comments.checked_sub(1)?;
                plain.push(' ');
            }
            _ if comments == 0 => plain.push(c),
            _ => {}
        }
    }
    (comments == 0 && !is_quoted).then_some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(header: &str) -> Option<String> {
        only_address(&[header.into()]).map(|address| address.to_string())
    }

    #[test]
    fn only_the_address_itself_names_the_sender() {
        for header in [
            " Eve@B.org\r\n",
            r#""ann@a.org" <eve@b.org>"#,
            r#""Ann \" <ann@a.org>, " <eve@b.org>"#,
            "eve@b.org (Ann (really) <ann@a.org>)",
            "=?utf-8?q?=3Cann=40a.org=3E?=\r\n <eve@b.org>",
        ] {
            assert_eq!(from(header).as_deref(), Some("eve@b.org"), "{header}");
        }
    }

    #[test]
    fn an_ambiguous_sender_is_nobody() {
        for header in [
            "ann@a.org, eve@a.org",
            "<ann@a.org> <eve@a.org>",
            "ann@a.org <eve@a.org>",
            "Friends: ann@a.org;",
            "<@a.org:eve@b.org>",
            r#""ann@a.org"@b.org"#,
            "ann@a.org(<eve@b.org>",
            "\u{212a}im@a.org",
            "",
        ] {
            assert_eq!(from(header), None, "{header}");
        }
    }

    #[test]
    fn a_pass_counts_for_the_senders_own_domain_and_from_the_own_server() {
        let passes = |header: &str| verify("a.org", Some(header), "mx.test").is_ok();
        for header in [
            "mx.test; dmarc=pass (p=REJECT sp=NONE) header.from=a.org",
            "MX.test 1;\r\n\tdkim=pass header.i=@A.org header.b=\"a/b;c\";\r\n\tdmarc=none",
            "mx.test; dkim=fail header.d=b.org; dkim=pass (2048-bit key; secure) header.d=a.org",
        ] {
            assert!(passes(header), "{header}");
        }
        for header in [
            "mx.test; none",
            "mx.test.b.org; dmarc=pass header.from=a.org",
            "b.org (mx.test); dmarc=pass header.from=a.org",
            "mx.test; spf=pass smtp.mailfrom=a.org",
            "mx.test; dmarc=pass",
            "mx.test; dmarc=pass header.from=b.org",
            "mx.test; dkim=pass header.d=b.org header.i=@a.org",
            "mx.test; dkim=pass header.i=a.org@b.org",
            "mx.test; dkim=pass header.d=nota.org",
            "mx.test; dkim=pass header.d=a.org; dmarc=fail header.from=a.org",
            "mx.test; dmarc=pass header.from=a.org; dmarc=none header.from=a.org",
            "mx.test; spf=pass (x; dmarc=pass header.from=a.org )",
            "mx.test; spf=pass smtp.mailfrom=\"x; dmarc=pass header.from=a.org \"@b.org",
            "mx.test; arc=pass (i=1 dmarc=pass header.from=a.org",
        ] {
            assert!(!passes(header), "{header}");
        }
    }
}
