//! The runs page. Its files hold no data: it fetches that with the token.

use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};

use crate::guard::Credentials;

pub const PATHS: [&str; 4] = ["/", "/runs", "/runs.js", "/runs.css"];
/// Even markup that got in could load, run and send nothing. No frame, so no stolen click.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

type Headers = [(HeaderName, &'static str); 4];

fn file(kind: &'static str, text: &'static str) -> (Headers, &'static str) {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}

/// Without a token it is the form that asks for one.
async fn page(Extension(credentials): Extension<Credentials>) -> impl IntoResponse {
    let is_known = credentials.may_execute || credentials.may_approve;
    let status = if is_known { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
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
