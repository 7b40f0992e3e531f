//! What a web page in the operator's browser can and cannot reach.

use crate::support::{AMPLE, Running, Setup};

fn status(server: &Running, headers: &[(&str, &str)]) -> u16 {
    let reply = server.connect("admin").request("GET", "/openapi.json", headers, "");
    assert_eq!(reply.header("access-control-allow-origin"), None);
    reply.status()
}

#[test]
fn without_a_token_only_addresses_and_localhost_are_served() {
    let server = Setup::new(AMPLE).start();
    for host in ["localhost", "LOCALHOST.:8082", "127.0.0.1:8082", "[::1]:9", "192.0.2.7"] {
        assert_eq!(status(&server, &[("host", host)]), 200, "{host}");
    }
    for host in ["page.example", "localhost.page.example", "127.0.0.1.page.example:8082", ""] {
        assert_eq!(status(&server, &[("host", host)]), 403, "{host}");
    }
    let rebound = [("host", "page.example"), ("origin", "http://page.example")];
    assert_eq!(status(&server, &rebound), 403);
}

#[test]
fn only_the_ports_own_pages_may_call_it() {
    let server = Setup::new(AMPLE).start();
    let from = |origin| status(&server, &[("host", "localhost:8082"), ("origin", origin)]);
    assert_eq!(from("http://localhost:8082"), 200);
    for origin in ["http://page.example", "http://localhost:3000", "http://localhost", "null"] {
        assert_eq!(from(origin), 403, "{origin}");
    }
    for site in ["cross-site", "same-site"] {
        let headers = [("sec-fetch-site", site), ("sec-fetch-dest", "document")];
        assert_eq!(status(&server, &headers), 403, "{site}");
    }
    let behind_a_proxy = [("origin", "https://ops.example"), ("sec-fetch-site", "same-origin")];
    assert_eq!(status(&server, &behind_a_proxy), 200);
}

#[test]
fn with_a_token_any_name_will_do_but_no_other_origin() {
    let server = Setup::new(&format!("admin_token: open-sesame\n{AMPLE}")).start();
    let (name, token) = (("host", "penstock.example"), ("authorization", "Bearer open-sesame"));
    assert_eq!(status(&server, &[name]), 401);
    assert_eq!(status(&server, &[name, token]), 200);
    assert_eq!(status(&server, &[name, token, ("origin", "http://page.example")]), 403);
}
