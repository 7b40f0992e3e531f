//! The rules files that the image and the compose file carry, on loopback and free ports.

use std::fs;

use penstock_harness::process::{Process, Signal};
use penstock_harness::redis::RedisServer;
use penstock_harness::repository;

use crate::support::Setup;

const LISTEN: &str = "listen: { api: 0.0.0.0:8081, admin: 0.0.0.0:8082 }\n";

fn assert_serves_and_survives_a_restart(file: &str, environment: &[(&str, &str)]) {
    let rules = fs::read_to_string(repository().join(file)).unwrap();
    let patient = rules.replace("store:\n", "store:\n  timeout: 30s\n");
    let setup = Setup::new(&patient.replace(LISTEN, ""));
    let start = || {
        let mut command = setup.command();
        command.envs([("PENSTOCK_API_TOKEN", "api"), ("PENSTOCK_ADMIN_TOKEN", "admin")]);
        Process::serving(command.envs(environment.iter().copied()), setup.address("admin"))
    };
    let check = |token| {
        let (headers, body) = ([("penstock-token", token)], r#"{"attributes": {"user": "a"}}"#);
        setup.connect("api").request("POST", "/v1/check", &headers, body).status()
    };

    let mut server = start();
    assert_eq!(["admin", "api", "api", "api"].map(check), [401, 200, 200, 200]);
    assert_eq!(setup.connect("admin").get("/healthz").status(), 200);
    assert_eq!(setup.connect("admin").get("/v1/rules").status(), 401);
    server.signal(Signal::TERM);
    assert!(server.wait().success());

    let _server = start();
    assert_eq!(check("api"), 429);
}

#[test]
fn the_rules_of_the_image_serve() {
    assert_serves_and_survives_a_restart("deploy/docker/rules.yaml", &[]);
}

#[test]
fn the_rules_of_the_compose_file_serve() {
    let redis = RedisServer::start();
    let environment = [("PENSTOCK_REDIS_URL", &*redis.url())];
    assert_serves_and_survives_a_restart("deploy/compose/rules.yaml", &environment);
}
