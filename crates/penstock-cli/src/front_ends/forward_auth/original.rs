//! The end user's request, rebuilt from the proxy's check.
//!
//! A check has one of two forms, and its path says which. They are never mixed, since a proxy that
//! uses one passes on whatever its client writes in the other.

use std::borrow::Cow;
use std::mem;

use http::header::HOST;
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method, Request, Uri};
use penstock_policy::{Gate, Kind};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::PATH;
use crate::web::Failure;

const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const FORWARDED_URI: HeaderName = HeaderName::from_static("x-forwarded-uri");

/// What nginx lets through in a target though a [`Uri`] may not hold it. Rules see it decoded again.
const NOT_IN_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Takes the headers out of `check`.
pub(super) fn request<B>(check: &mut Request<B>, gate: &Gate) -> Result<Request<()>, Failure> {
    let mut original = Request::new(());
    *original.headers_mut() = mem::take(check.headers_mut());
    if check.uri().path() == PATH {
        read_headers(&mut original, gate)?;
    } else {
        read_request_line(&mut original, check)?;
    }
    Ok(original)
}

/// nginx, Caddy and Traefik ask at `/v1/auth` itself, and describe the request in headers.
fn read_headers(original: &mut Request<()>, gate: &Gate) -> Result<(), Failure> {
    match original.headers().get(FORWARDED_METHOD).map(HeaderValue::as_bytes) {
        Some(method) => {
            let method = Method::from_bytes(method);
            *original.method_mut() = method.map_err(|_| invalid("X-Forwarded-Method"))?;
        }
        None => do_without("X-Forwarded-Method", &[Kind::Method], gate)?,
    }
    match original.headers().get(FORWARDED_URI).map(HeaderValue::as_bytes) {
        Some(target) => {
            let target = Cow::from(percent_encode(target, NOT_IN_URI));
            // Without its slash, `login` would be read as a host, and no rule on a path would apply.
            let uri = target.parse().ok().filter(|uri: &Uri| !uri.path().is_empty());
            *original.uri_mut() = uri.ok_or_else(|| invalid("X-Forwarded-Uri"))?;
        }
        None => {
            do_without(
                "X-Forwarded-Uri",
                &[Kind::Path, Kind::Route, Kind::Param, Kind::Query],
                gate,
            )?;
        }
    }
    if let Some(host) = original.headers().get(FORWARDED_HOST).cloned() {
        original.headers_mut().try_insert(HOST, host).map_err(Failure::bad_request)?;
    }
    Ok(())
}

/// Envoy keeps the method and the host, and puts the target after `/v1/auth`.
fn read_request_line<B>(original: &mut Request<()>, check: &Request<B>) -> Result<(), Failure> {
    let mut uri = check.uri().clone().into_parts();
    let target = uri.path_and_query.as_ref().and_then(|target| target.as_str().strip_prefix(PATH));
    uri.path_and_query = target.and_then(|target| PathAndQuery::try_from(target).ok());
    *original.uri_mut() = Uri::from_parts(uri).map_err(Failure::bad_request)?;
    *original.method_mut() = check.method().clone();
    Ok(())
}

/// A header may be left out unless that would switch a rule off.
fn do_without(header: &str, supplies: &[Kind], gate: &Gate) -> Result<(), Failure> {
    let policy = gate.policy();
    let mut names =
        policy.rules().iter().flat_map(|rule| rule.attributes()).chain(policy.tier_key());
    match names.find(|name| supplies.contains(&name.kind())) {
        Some(name) => Err(Failure::bad_request(format_args!(
            "the rules use `{name}`, so the proxy must send the header {header}"
        ))),
        None => Ok(()),
    }
}

fn invalid(header: &str) -> Failure {
    Failure::bad_request(format_args!("the header {header} is not valid"))
}
