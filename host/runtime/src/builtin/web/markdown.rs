//! Converts a page of untrusted HTML to Markdown.

use std::cell::Cell;

use dom_query::{Document, NodeId};
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::Tracer;
use url::Url;

use crate::tools::ToolError;

const NOT_CONTENT: &str = "head, script, style, noscript, template, svg, iframe, nav, [hidden]";
/// The depth is limited because the parser's work grows with its square, and because the converter
/// recurses.
const MAX_DEPTH: usize = 256;
const MAX_HTML_BYTES: usize = 4 << 20;
const STACK_BYTES: usize = 16 << 20;

/// Returns the page's title, and its content as Markdown.
pub fn from_html(html: &str, address: &str) -> Result<(String, String), ToolError> {
    if html.len() > MAX_HTML_BYTES {
        return Err(ToolError::new("the page has more than 4 MiB; http_request returns its HTML"));
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let converted = thread.spawn_scoped(scope, || convert(html, address))?.join();
        converted.map_err(|_| ToolError::new("the page could not be converted"))?
    })
}

fn convert(html: &str, address: &str) -> Result<(String, String), ToolError> {
    let page = parse(html)?;
    let title = page.select_single("title").text().trim().to_owned();
    let mut base = Url::parse(address)?;
    base = page.base_uri().and_then(|given| base.join(&given).ok()).unwrap_or(base);
    page.select(NOT_CONTENT).remove();
    for (selector, attribute) in [("a[href]", "href"), ("img[src]", "src")] {
        for node in page.select(selector).nodes() {
            match node.attr(attribute).and_then(|link| base.join(&link).ok()) {
                Some(link) if link.scheme() != "data" => node.set_attr(attribute, link.as_str()),
                _ => node.remove_attr(attribute),
            }
        }
    }
    Ok((title, htmd::convert(&*page.html())?))
}

#[derive(Default)]
struct OpenElements(Cell<usize>);

impl Tracer for OpenElements {
    type Handle = NodeId;

    fn trace_handle(&self, _: &NodeId) {
        self.0.update(|count| count + 1);
    }
}

/// Parses the HTML in pieces, so that a page that is too deep is refused before it has cost much.
fn parse(html: &str) -> Result<Document, ToolError> {
    let too_deep = || ToolError::new(format!("the page is nested more than {MAX_DEPTH} deep"));
    let mut parser = html5ever::parse_document(Document::default(), Default::default());
    let mut rest = html;
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(4 << 10));
        parser.process(piece.into());
        let open = OpenElements::default();
        parser.tokenizer.sink.trace_handles(&open);
        if open.0.get() > MAX_DEPTH {
            return Err(too_deep());
        }
        rest = after;
    }
    let page = parser.finish();
    let is_too_deep =
        page.root().descendants_it().any(|node| node.ancestors_it(None).nth(MAX_DEPTH).is_some());
    if is_too_deep { Err(too_deep()) } else { Ok(page) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_is_nested_without_end_is_refused() {
        let error = from_html(&"<div>".repeat(500_000), "http://a.test").unwrap_err();
        assert!(error.to_string().contains("nested"), "{error}");
        assert_eq!(from_html(&("<div>".repeat(240) + "deep"), "http://a.test").unwrap().1, "deep");
    }
}
