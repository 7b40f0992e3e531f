//! The interfaces of the binary, which has a core to itself.

use std::io::Write;
use std::net::SocketAddr;

use penstock_harness::http::Wire;
use penstock_harness::load::{self, Load, Report, post};
use penstock_harness::ports::free_address;

use crate::cases::{Interface, WARM_KEYS};
use crate::{Seen, Trial, support, wire};

const BATCH: u64 = 500;

pub(crate) fn run(trial: Trial<'_>) -> String {
    let Trial { case, interface, redis } = trial;
    let upstream = (interface == Interface::Gateway).then(support::upstream);
    let store = match (redis, case.max_memory) {
        (Some(redis), _) => {
            let (url, prefix) = (redis.url(), trial.prefix());
            format!("store: {{ url: '{url}', prefix: {prefix}, timeout: 10s, on_failure: refuse }}")
        }
        (None, Some(bytes)) => format!("store: {{ max_memory: {}KiB }}", bytes >> 10),
        (None, None) => String::new(),
    };
    let (address, admin) = (free_address(), free_address());
    let listener = wire::listener(interface);
    let api = if listener == "api" { address } else { free_address() };
    let own = if api == address { String::new() } else { format!("{listener}: '{address}', ") };
    let listen = format!("listen: {{ {own}api: '{api}', admin: '{admin}' }}");
    let upstream = upstream.as_ref().map_or("", |(_, setting)| setting);
    let file = [&listen, &store, upstream, &case.rules(interface)].join("\n");
    let (server, _folder) = support::launch(&file, admin, &[]);
    if interface == Interface::Sales {
        // The first request wins. All others are a crowd that comes too late.
        let created = Wire::connect(admin).request("PUT", "/v1/sales/s", &[], r#"{"stock":1}"#);
        assert_eq!(created.status(), 200);
    }
    fill(trial, address, api);

    let (mut load, mut speller) =
        (wire::connect(interface, address, case.connections), case.speller());
    let mut send = |requests| {
        load.run(requests, |n, out| wire::write(interface, n, speller.spell((case.key_of)(n)), out))
    };
    let requests =
        trial.warm_up(500.max(case.connections as u64 * 3), |requests| _ = send(requests));
    let mut report = Report::default();
    let cost = trial.cost(requests, || server.cpu_time(), || report = send(requests));
    let (refused, statuses) = (report.count(429), &report.statuses);
    assert_eq!(refused + report.count(200) + report.count(409), requests, "{statuses:?}");
    trial.line(
        requests,
        &cost,
        &Seen { refused, p99: report.latency(0.99), worst: report.latency(1.0) },
    )
}

/// Gives the known keys some usage.
fn fill(trial: Trial<'_>, address: SocketAddr, api: SocketAddr) {
    let (keys, interface, mut speller) =
        (trial.keys_to_fill(), trial.interface, trial.case.speller());
    if keys <= WARM_KEYS {
        let mut load = wire::connect(interface, address, support::CONNECTIONS);
        load.run(keys, |n, out| wire::write(interface, n, speller.spell(n % keys), out));
        return;
    }
    // Only batches are quick enough for so many.
    let batch = |n, out: &mut _| {
        let mut json = Vec::new();
        for key in n * BATCH..(n + 1) * BATCH {
            let before = if json.is_empty() { '[' } else { ',' };
            let (name, key) = (interface.key(), speller.spell(key));
            write!(json, r#"{before}{{"attributes":{{"{name}":"{key}"}}}}"#).unwrap();
        }
        json.push(b']');
        post(out, "/v1/check/batch", str::from_utf8(&json).unwrap());
    };
    Load::connect(api, 4, load::http).run(keys / BATCH, batch).all(200);
}
