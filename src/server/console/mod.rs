//! Serves the web console's files from inside the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// The path, media type and text of each of these files in `web/`.
macro_rules! files {
    ($($media_type:literal: [$($name:literal),+ $(,)?]),+ $(,)?) => {
        [$($((concat!("/", $name), concat!($media_type, "; charset=utf-8"), include_str!(concat!("web/", $name)))),+),+]
    };
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "text/html": ["index.html"],
        "image/svg+xml": ["icon.svg"],
        "text/css": ["chart.css", "controls.css", "layout.css", "tables.css", "theme.css"],
        "text/javascript": [
            "actions.js", "api.js", "chart.js", "clock.js", "dom.js", "exception-form.js", "exceptions.js",
            "format.js", "health.js", "limit-fields.js", "main.js", "pager.js", "patch.js", "poll.js", "rates.js",
            "rules.js", "subjects.js", "toast.js", "token.js", "traffic.js", "trial.js", "unmatched.js", "widgets.js",
        ],
    };
    files.into_iter().fold(Router::new(), |router, (path, media_type, text)| {
        router.route(path.trim_end_matches("index.html"), get(([(CONTENT_TYPE, media_type)], text)))
    })
}
