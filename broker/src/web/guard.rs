//! Stops other sites from driving a node through a browser. This matters most on loopback, where no
//! login is needed.
//!
//! Cross-site request forgery shows in the `Origin` header. DNS rebinding, in which a site points
//! its own name at the node, shows in the `Host` header; with TLS, the certificate already prevents
//! it.

use http::{HeaderMap, HeaderName, HeaderValue, Uri, header, request::Parts, uri::Authority};
use sillage_proto::{Error, Reason, Result, excerpt};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Refuses a request with an unknown `Host` or a foreign `Origin`.
pub fn check(head: &Parts, has_tls: bool, allowed_hosts: &[String]) -> Result<()> {
    let is_allowed = |host: &str| allowed_hosts.iter().any(|name| name.eq_ignore_ascii_case(host));
    let named = || Authority::try_from(head.headers.get(header::HOST)?.as_bytes()).ok();
    let target = head.uri.authority().cloned().or_else(named);
    let host = target.as_ref().map_or("", Authority::host);
    let is_address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
    if !(has_tls || is_address || host.eq_ignore_ascii_case("localhost") || is_allowed(host)) {
        let message = format!(
            "this node is not known as {}; use its address, or start it with --allow-host and that name",
            excerpt(host)
        );
        return Err(Error::new(Reason::PermissionDenied, message));
    }
    let Some(origin) = head.headers.get(header::ORIGIN) else { return Ok(()) };
    let site = Uri::try_from(origin.as_bytes()).ok().filter(|uri| uri.scheme().is_some());
    match site.as_ref().and_then(Uri::authority) {
        Some(site) if Some(site) == target.as_ref() || is_allowed(site.host()) => Ok(()),
        _ => Err(Error::new(
            Reason::PermissionDenied,
            "a page of another site cannot call this node; if that is a proxy's, pass its name to --allow-host",
        )),
    }
}

/// Adds the security headers that go on every response that a browser may get.
pub fn protect(headers: &mut HeaderMap) {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nodes_own_pages_and_programs_get_in() {
        for (host, origin, has_tls, passes) in [
            ("127.0.0.1:7400", "", false, true),
            ("[::1]:7400", "http://[::1]:7400", false, true),
            ("LocalHost:7400", "http://localhost:7400", false, true),
            ("db.example:7400", "https://db.example:7400", true, true),
            ("10.0.0.1:7400", "https://proxy.example", false, true),
            ("proxy.example", "", false, true),
            ("other.example:7400", "", false, false),
            ("other.example:7400", "http://other.example:7400", false, false),
            ("localhost.other.example", "", false, false),
            ("localhost:7400", "http://localhost:8000", false, false),
            ("db.example:7400", "https://other.example", true, false),
            ("localhost:7400", "null", false, false),
            ("", "", false, false),
        ] {
            let mut request = http::Request::builder().uri("/").header(header::HOST, host);
            if !origin.is_empty() {
                request = request.header(header::ORIGIN, origin);
            }
            let (head, ()) = request.body(()).unwrap().into_parts();
            let verdict = check(&head, has_tls, &["proxy.example".into()]);
            assert_eq!(verdict.is_ok(), passes, "{host} {origin}");
        }
    }
}
