//! Serves the console's static files, which are embedded in the binary. They hold no data, so they
//! need no login.

use http::StatusCode;
use include_dir::{Dir, include_dir};

use super::{Response, reply};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

pub fn file(path: &str) -> Option<Response> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix("/console/")? };
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    // Lets the console be worked on with no rebuild.
    #[cfg(debug_assertions)]
    if let Some(folder) = std::env::var_os("SILLAGE_CONSOLE_DIR").filter(|_| !name.contains("..")) {
        let path = format!("{}/{name}", folder.display());
        return Some(reply(StatusCode::OK, content_type, std::fs::read(path).ok()?));
    }
    Some(reply(StatusCode::OK, content_type, FILES.get_file(name)?.contents()))
}
