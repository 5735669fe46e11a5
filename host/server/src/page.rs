//! Serves the files of the runs page. They need no token, since they hold no data: the page's
//! script fetches the runs with the token that its user signs in with.

use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};

use crate::guard::Credentials;

pub const PATHS: [&str; 4] = ["/", "/runs", "/runs.js", "/runs.css"];
/// Under this policy, even markup that got into the page could load, run and send nothing. It also
/// forbids framing, so that another site cannot trick a user into clicking Approve.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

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
    let has_token = credentials.may_execute || credentials.may_approve;
    let status = if has_token { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    (
        status,
        [(header::WWW_AUTHENTICATE, "Bearer")],
        file("text/html; charset=utf-8", include_str!("../page/runs.html")),
    )
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new()
        .route("/", get(page))
        .route("/runs", get(page))
        .route(
            "/runs.js",
            get(file("text/javascript; charset=utf-8", include_str!("../page/runs.js"))),
        )
        .route("/runs.css", get(file("text/css; charset=utf-8", include_str!("../page/runs.css"))))
}
