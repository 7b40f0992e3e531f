//! A real server process on either store, as an operator handles it.

use std::fs;
use std::path::PathBuf;

use penstock_harness::process::{Process, Signal};
use penstock_harness::redis::RedisServer;
use penstock_harness::wait;
use serde_json::{Value, json};

use crate::command::Outcome;
use crate::support::{Setup, penstock};

/// Runs a test on the embedded store and on Redis. It is given the file's `store` line.
pub(crate) fn on_both_stores(test: impl Fn(&str)) {
    test("");
    test(&store_line(&RedisServer::start().url()));
}

/// A long time-out, so that a loaded machine does not make answers degraded.
pub(crate) fn store_line(url: &str) -> String {
    format!("store: {{ url: \"{url}\", timeout: 20s }}\n")
}

pub(crate) struct Node {
    pub(crate) process: Process,
    pub(crate) setup: Setup,
    store: String,
}

impl Node {
    pub(crate) fn start(store: &str, rules: &str) -> Self {
        let setup = Setup::new(&format!("{store}{rules}"));
        Self { process: setup.spawn(), setup, store: store.to_owned() }
    }

    /// Stops it cleanly, and starts it on its first rules.
    pub(crate) fn restart(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success());
        self.process = self.setup.spawn();
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.setup.folder.path().join("rules.yaml")
    }

    /// The text of a rules file for this node, with the settings first.
    pub(crate) fn text(&self, rules: &str) -> String {
        let [api, admin] = ["api", "admin"].map(|port| self.setup.address(port));
        format!("listen: {{ api: {api}, admin: {admin} }}\n{}{rules}\n", self.store)
    }

    /// Does `change`, and waits until the server has counted one more of `reloads` or `failures`.
    pub(crate) fn until_one_more(&self, count: &str, change: impl FnOnce()) {
        let before = self.status()[count].as_u64();
        change();
        wait::until(count, || self.status()[count].as_u64() > before);
    }

    /// Rewrites the file and sends SIGHUP.
    pub(crate) fn reload(&self, rules: &str) {
        self.until_one_more("reloads", || {
            fs::write(self.file(), self.text(rules)).unwrap();
            self.process.signal(Signal::HUP);
        });
    }

    pub(crate) fn status(&self) -> Value {
        self.setup.connect("admin").get("/v1/rules").json()
    }

    pub(crate) fn rule_names(&self) -> Vec<String> {
        let name = |rule: &Value| rule["name"].as_str().unwrap().to_owned();
        self.status()["rules"].as_array().unwrap().iter().map(name).collect()
    }

    /// How many of `count` requests with these attributes are granted.
    pub(crate) fn granted(&self, attributes: &Value, count: usize) -> usize {
        let batch = json!(vec![json!({ "attributes": attributes }); count]);
        let verdicts = self.setup.connect("api").post("/v1/check/batch", batch).json();
        verdicts.as_array().unwrap().iter().filter(|verdict| verdict["allowed"] == true).count()
    }

    pub(crate) fn tier_of(&self, key: &str) -> Value {
        self.setup.connect("admin").post("/v1/usage", json!({ "key": key })).json()["tier"].take()
    }

    /// Runs `penstock` against this node, in its folder.
    pub(crate) fn try_run(&self, words: &str, environment: &[(&str, &str)]) -> Outcome {
        let mut command = penstock();
        command.args(words.split(' ')).arg("--admin").arg(self.setup.address("admin").to_string());
        command.current_dir(&self.setup.folder).envs(environment.iter().copied());
        let output = command.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Outcome { succeeded: output.status.success(), out, err }
    }

    /// What a command that must succeed prints.
    pub(crate) fn run(&self, words: &str) -> String {
        let outcome = self.try_run(words, &[]);
        assert!(outcome.succeeded, "{words}: {}", outcome.err);
        outcome.out
    }

    /// Why a command that must fail does.
    pub(crate) fn refusal(&self, words: &str) -> String {
        let outcome = self.try_run(words, &[]);
        assert!(!outcome.succeeded, "{words}: {}", outcome.out);
        outcome.err
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.setup.folder.path().join(name), content).unwrap();
    }

    pub(crate) fn push(&self, rules: &str) -> String {
        self.write("pushed.yaml", rules);
        self.run("rules push pushed.yaml")
    }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}
