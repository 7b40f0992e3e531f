//! A real nginx, as a peer, an upstream or a proxy in front.

use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use crate::process::Process;

/// nginx as a single process, stopped when this is dropped.
#[derive(Debug)]
pub struct Nginx {
    /// The process that serves.
    pub process: Process,
    _folder: TempDir,
}

impl Nginx {
    /// Runs `command`, which names nginx, with `http` as the inside of its `http` block, and
    /// waits until it serves `address`.
    pub fn start(mut command: Command, http: &str, address: SocketAddr) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr warn;
             events {{ worker_connections 16384; }}
             http {{
               access_log off;
               client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
               uwsgi_temp_path uwsgi; scgi_temp_path scgi;
               {http}
             }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        Self { process: Process::serving(&mut command, address), _folder: folder }
    }
}
