//! Runs a page's shell examples in order, as a reader would.
//!
//! They run in a folder that holds `examples`, the contents of `files`, and `rules.yaml`: the last
//! rules file that the page has shown, or else `examples/plans.yaml`. A server has those rules
//! until an example starts another. Free ports stand in for the usual ones, and nothing leaves
//! loopback.

use std::collections::BTreeMap;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use penstock_harness::http::Origin;
use penstock_harness::ports::free_address;
use penstock_harness::process::{Process, Signal};
use penstock_harness::{repository, wait};
use penstock_policy::Listen;
use tempfile::TempDir;

use super::page::Block;
use super::{load, variable};
use crate::support::penstock;

const GATEWAY: u16 = 8080;
const ADMIN: u16 = 8082;
const RESP: u16 = 6380;
const PROXY: u16 = 8000;
const UPSTREAM: u16 = 3000;

/// The address that stands in for each port that the manual uses.
static PORTS: LazyLock<BTreeMap<u16, SocketAddr>> = LazyLock::new(|| {
    [GATEWAY, 8081, ADMIN, 8083, RESP, PROXY].map(|port| (port, free_address())).into()
});

const ADVICE: &str = "Correct the example, or add a file that it reads to manual/files. If it \
    cannot run in a test, write ```sh not-run.";

pub(super) struct Terminal {
    server: Option<Process>,
    proxy: Option<Process>,
    upstream: Origin,
    folder: TempDir,
    rules: String,
}

impl Terminal {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/manual/files/.");
        let mut copy = Command::new("cp");
        copy.arg("-R").args([&repository().join("examples"), &files]).arg(folder.path());
        assert!(copy.status().unwrap().success());
        let rules = fs::read_to_string(folder.path().join("examples/plans.yaml")).unwrap();
        Self { server: None, proxy: None, upstream: Origin::ok(), folder, rules }
    }

    /// Takes up a rules file, or runs commands that call Penstock. Other blocks are passed over.
    pub(super) fn follow(&mut self, block: &Block) -> Result<(), String> {
        match block.fence()[..] {
            ["yaml"] => {
                self.stop_server();
                self.rules.clone_from(&block.text);
                Ok(())
            }
            ["sh" | "console"] => self.run(block).map_err(|fault| format!("{fault}\n{ADVICE}")),
            _ => Ok(()),
        }
    }

    fn run(&mut self, block: &Block) -> Result<(), String> {
        // The binary under test is the one that cargo would build or install.
        let commands = block.commands().replace("cargo run --release -- ", "penstock ");
        if !calls_penstock(&commands) {
            return Ok(());
        }
        if self.server.is_none() {
            self.write_rules("rules.yaml", &self.rules)?;
        }

        let mut script = String::new();
        for line in commands.lines() {
            let words = line.split_whitespace().take_while(|word| !word.starts_with(['&', '#']));
            match words.collect::<Vec<_>>()[..] {
                ["cargo", "install", ..] => {}
                ["penstock", "serve", file] => self.serve_file(file)?,
                ["penstock", "serve", ref options @ ..] => self.serve_options(options)?,
                ["caddy", "run", "--config", file] => self.start_caddy(file),
                _ => script += &format!("{line}\n"),
            }
        }
        if self.server.is_none() {
            self.serve_file("rules.yaml")?;
        }

        let promises_429 = block.text.contains("429") || block.introduction.contains("429");
        let statuses = self.run_script(&script)?;
        let is_wrong = |&status: &u16| status >= 300 && !(status == 429 && promises_429);
        let lacks_429 = promises_429 && !statuses.is_empty() && !statuses.contains(&429);
        match statuses.iter().any(is_wrong) || lacks_429 {
            true => Err(format!(
                "curl got {statuses:?}. It must get 2xx, and also a 429 just when the block or \
                 the paragraph before it speaks of one."
            )),
            false => Ok(()),
        }
    }

    /// Returns the status of each answer that curl got.
    fn run_script(&self, script: &str) -> Result<Vec<u16>, String> {
        let heads = tempfile::tempdir().unwrap();
        let routes = PORTS.iter().map(|(port, address)| format!("--connect-to :{port}:{address} "));
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{}{script}", include_str!("terminal.sh"))])
            .env("BINARY", penstock().get_program())
            .env("HEADS", heads.path())
            .env("ROUTES", routes.collect::<String>())
            .env("RESP_PORT", PORTS[&RESP].port().to_string())
            .env("PENSTOCK_ADMIN", PORTS[&ADMIN].to_string());
        let mut shell = Process::spawn(self.in_folder(&mut bash));
        if !wait::eventually(|| shell.has_exited()) || !shell.wait().success() {
            return Err(format!("A command failed or did not end:\n{}", shell.output()));
        }
        let status = |head: String| {
            let line = head.lines().rfind(|line| line.starts_with("HTTP/"))?;
            line.split(' ').nth(1)?.parse().ok()
        };
        let heads = fs::read_dir(&heads).unwrap().map(|entry| entry.unwrap().path());
        Ok(heads.filter_map(|path| status(fs::read_to_string(path).unwrap())).collect())
    }

    /// Saves the rules with stand-ins for their listeners and upstream, and with no setting that
    /// could reach another machine. Returns the listeners.
    fn write_rules(&self, file: &str, rules: &str) -> Result<Vec<SocketAddr>, String> {
        let Listen { gateway, api, admin, grpc, resp } = load(rules)?.settings.listen;
        let named =
            [("gateway", gateway), ("api", api), ("admin", admin), ("grpc", grpc), ("resp", resp)];
        let stand_in = |usual: SocketAddr| PORTS.get(&usual.port()).copied();
        let listen: BTreeMap<_, _> = (named.into_iter())
            .filter_map(|(name, usual)| Some((name, stand_in(usual?).unwrap_or_else(free_address))))
            .collect();

        let mut text = format!("listen: {}\n", serde_json::to_string(&listen).unwrap());
        if gateway.is_some() {
            text += &format!("upstream: {}\n", self.upstream.url());
        }
        let mut is_kept = false;
        for line in rules.split_inclusive('\n') {
            if line.starts_with(char::is_alphabetic) {
                is_kept =
                    ["rules:", "tiers:", "trusted_proxies:"].iter().any(|f| line.starts_with(f));
            }
            text += if is_kept { line } else { "" };
        }
        fs::write(self.path(file), text).unwrap();
        Ok(listen.into_values().collect())
    }

    fn serve_file(&mut self, file: &str) -> Result<(), String> {
        let rules = match file {
            "rules.yaml" => self.rules.clone(),
            _ => fs::read_to_string(repository().join(file)).map_err(|e| format!("{file}: {e}"))?,
        };
        self.stop_server();
        let listeners = self.write_rules(file, &rules)?;
        self.serve(&[file], &listeners)
    }

    fn serve_options(&mut self, options: &[&str]) -> Result<(), String> {
        let (upstream, gateway) = (self.upstream.url(), PORTS[&GATEWAY].to_string());
        let mut arguments = vec!["--listen", &gateway];
        for option in options.chunks(2) {
            match option {
                ["--listen", _] => {}
                ["--upstream", _] => arguments.extend(["--upstream", &upstream]),
                _ => arguments.extend(option),
            }
        }
        self.stop_server();
        self.serve(&arguments, &[PORTS[&GATEWAY]])
    }

    fn serve(&mut self, arguments: &[&str], listeners: &[SocketAddr]) -> Result<(), String> {
        let mut server = Process::spawn(self.in_folder(penstock().arg("serve").args(arguments)));
        let is_up = || listeners.iter().all(|address| TcpStream::connect(address).is_ok());
        if !wait::eventually(|| server.has_exited() || is_up()) || server.has_exited() {
            return Err(format!("The server did not start:\n{}", server.output()));
        }
        self.server = Some(server);
        Ok(())
    }

    fn stop_server(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::TERM);
            server.wait();
        }
    }

    fn start_caddy(&mut self, file: &str) {
        let ports = PORTS.iter().chain([(&UPSTREAM, &self.upstream.address)]);
        let config = fs::read_to_string(self.path(file)).unwrap();
        let config = ports.fold(config, |config, (usual, address)| {
            config.replace(&format!(":{usual}"), &format!(":{}", address.port()))
        });
        fs::write(self.path(file), config).unwrap();
        let mut caddy = Command::new("caddy");
        caddy.args(["run", "--config", file]);
        self.proxy = Some(Process::serving(self.in_folder(&mut caddy), PORTS[&PROXY]));
    }

    /// Makes the folder the command's home, and sets the variables that the rules name.
    fn in_folder<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let names = self.rules.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next());
        command.envs(names.map(|name| (name, variable(name))));
        command
            .envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, self.path(""))));
        command.current_dir(&self.folder)
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }
}

fn calls_penstock(commands: &str) -> bool {
    let is_prefix =
        |word: &&str| ["do", "if", "then", "while"].contains(word) || word.contains('=');
    (commands.split(['\n', ';', '|', '&', '(']))
        .filter_map(|command| command.split_whitespace().find(|word| !is_prefix(word)))
        .any(|program| ["penstock", "curl", "redis-cli"].contains(&program))
}
