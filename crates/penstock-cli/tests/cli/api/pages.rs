//! What a web page can do to an api port that has no token: nothing.

use crate::support::{Running, Setup};

const TEN: &str = "rules: [{ name: all, limit: 10/min }]";
const ORIGIN: (&str, &str) = ("origin", "https://page.example");
const BROWSER: (&str, &str) = ("user-agent", "Mozilla/5.0 (X11; Linux x86_64)");
const FORWARDED: (&str, &str) = ("x-forwarded-for", "192.0.2.1");

fn status(server: &Running, method: &str, path: &str, headers: &[(&str, &str)]) -> u16 {
    let body = if method == "POST" { r#"{"attributes":{}}"# } else { "" };
    server.connect("api").request(method, path, headers, body).status()
}

fn on_own_port(server: &Running, name: &str) -> String {
    format!("{name}:{}", server.address("api").port())
}

#[test]
fn a_page_spends_nothing_from_its_own_site_or_under_a_borrowed_name() {
    let server = Setup::new(TEN).start();
    let borrowed = on_own_port(&server, "page.example");
    let borrowed = ("host", borrowed.as_str());
    for (method, path, headers) in [
        ("POST", "/v1/check", &[ORIGIN][..]),
        ("POST", "/v1/check", &[("origin", "null"), FORWARDED]),
        ("POST", "/v1/check/batch", &[ORIGIN]),
        ("POST", "/v1/reserve", &[ORIGIN, borrowed]),
        ("POST", "/v1/sales/shoes/buy", &[ORIGIN]),
        ("GET", "/v1/sales/shoes", &[borrowed]),
        ("GET", "/v1/auth", &[BROWSER]),
        ("OPTIONS", "/v1/auth/login", &[ORIGIN]),
        ("GET", "/v1/auth/login", &[BROWSER, FORWARDED, borrowed]),
    ] {
        assert_eq!(status(&server, method, path, headers), 403, "{method} {path} {headers:?}");
    }
    let first = server.connect("api").post("/v1/check", r#"{"attributes":{}}"#);
    assert_eq!(first.json()["remaining"], 9);
}

#[test]
fn programs_and_proxies_are_served_under_any_name() {
    let server = Setup::new(TEN).start();
    let names = ["penstock.example", "127.0.0.1", "[::1]", "host.docker.internal"];
    let [alias, own_names @ ..] = names.map(|name| on_own_port(&server, name));
    assert_eq!(status(&server, "POST", "/v1/check", &[("host", &alias), BROWSER]), 200);
    for host in own_names.iter().map(String::as_str).chain(["shop.example", "shop.example:1"]) {
        let check = [("host", host), ORIGIN, BROWSER, FORWARDED];
        assert_eq!(status(&server, "GET", "/v1/auth", &check), 200, "{host}");
    }
}

#[test]
fn whoever_has_the_token_is_no_such_page() {
    let server = Setup::new(&format!("api_token: sesame\n{TEN}")).start();
    assert_eq!(status(&server, "POST", "/v1/check", &[ORIGIN]), 401);
    assert_eq!(status(&server, "POST", "/v1/check", &[ORIGIN, ("penstock-token", "sesame")]), 200);
}
