//! Serves the files of the web page. They need no token, since they hold no data: the page's
//! scripts fetch all of that with the tokens that their user signs in with.

use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};

use crate::credentials::Credentials;

/// The page opens with its runs at `/runs`, and at `/` with its conversations if there is a model.
const PAGE_PATHS: [&str; 2] = ["/", "/runs"];
/// Under this policy, even markup that got into the page could load, run and send nothing. It also
/// forbids framing, so that another site cannot trick a user into clicking Approve.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Pairs the path of each file in the folder `page` with its text.
macro_rules! files {
    ($($name:literal,)*) => {
        &[$((concat!("/page/", $name), include_str!(concat!("../page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "bots.js",
    "composer.js",
    "conversations.css",
    "conversations.js",
    "dom.js",
    "live.js",
    "main.js",
    "overview.js",
    "page.css",
    "question.js",
    "run_actions.js",
    "runs.js",
    "screen.js",
    "scrolling.js",
    "transcript.js",
];

type Headers = [(HeaderName, &'static str); 4];

fn file(content_type: &'static str, text: &'static str) -> (Headers, &'static str) {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}

/// A request without a token gets the same HTML with status 401, and the page then asks for one.
async fn page(Extension(credentials): Extension<Credentials>) -> impl IntoResponse {
    let has_token = credentials.may_execute() || credentials.may_approve();
    let status = if has_token { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    (
        status,
        [(header::WWW_AUTHENTICATE, "Bearer")],
        file("text/html; charset=utf-8", include_str!("../page/index.html")),
    )
}

pub fn has_path(path: &str) -> bool {
    PAGE_PATHS.contains(&path) || FILES.iter().any(|(own, _)| *own == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let router =
        PAGE_PATHS.iter().fold(Router::new(), |router, path| router.route(path, get(page)));
    FILES.iter().fold(router, |router, (path, text)| {
        let content_type = match path.ends_with(".js") {
            true => "text/javascript; charset=utf-8",
            false => "text/css; charset=utf-8",
        };
        router.route(path, get(file(content_type, text)))
    })
}
