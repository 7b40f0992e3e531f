//! Tokens, and the health check that needs none.

use crate::support::{AMPLE, Setup};

#[test]
fn each_port_wants_its_own_token_in_either_header() {
    let server =
        Setup::new(&format!("api_token: for-api\nadmin_token: for-admin\n{AMPLE}")).start();
    let status = |listener, headers: &[(&str, &str)]| {
        server
            .connect(listener)
            .request("POST", "/v1/check", headers, r#"{"attributes":{}}"#)
            .status()
    };
    assert_eq!(status("api", &[("authorization", "Bearer for-api")]), 200);
    assert_eq!(status("api", &[("authorization", "bearer  for-api")]), 200);
    assert_eq!(
        status("api", &[("authorization", "Bearer own"), ("penstock-token", "for-api")]),
        200
    );
    assert_eq!(status("admin", &[("authorization", "Bearer for-admin")]), 404);

    for wrong in ["Bearer for-admin", "Bearer for-ap", "Bearer", "for-api", "Basic for-api", "é"] {
        assert_eq!(status("api", &[("authorization", wrong)]), 401, "{wrong}");
    }
    assert_eq!(status("api", &[]), 401);
    assert_eq!(status("admin", &[("penstock-token", "for-api")]), 401);
    for listener in ["api", "admin"] {
        assert_eq!(server.connect(listener).get("/healthz").status(), 200);
    }
}
