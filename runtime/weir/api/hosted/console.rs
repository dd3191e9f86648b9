//! Serves the console's files, which are inside the binary. They hold no data, and so need no token.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use crate::api::routes::no_route;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");

/// The page may load nothing from another origin, and no text can become markup or code.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const CONTENT_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

pub(super) async fn page() -> Response {
    file(Path("index.html".into())).await
}

pub(super) async fn file(Path(name): Path<String>) -> Response {
    let kind = CONTENT_TYPES.iter().find(|(ending, _)| name.ends_with(ending));
    let Some((file, (_, kind))) = FILES.get_file(&name).zip(kind) else {
        return no_route().await.into_response();
    };
    let headers = [
        (header::CONTENT_TYPE, *kind),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, file.contents()).into_response()
}
