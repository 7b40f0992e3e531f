//! The Redis protocol on `listen.resp`.

mod check;
mod connections;
mod handshake;
mod throttle;

use penstock_harness::http::Wire;
use serde_json::{Value, json};

use crate::support::{Running, Setup};

fn serve(rules: &str) -> Running {
    Setup::new(rules).listen("resp").start()
}

/// A client that reads replies as JSON values. An error is `{"error": text}`.
struct Redis(Wire);

impl Redis {
    fn connect(server: &Setup) -> Self {
        Self(server.connect("resp"))
    }

    fn call(&mut self, command: &str) -> Value {
        self.pipeline(&[command]).remove(0)
    }

    /// Sends the commands in one write, and then reads their replies.
    fn pipeline(&mut self, commands: &[&str]) -> Vec<Value> {
        assert!(self.0.send(commands.iter().map(|command| encode(command)).collect::<String>()));
        commands.iter().map(|_| self.reply()).collect()
    }

    fn reply(&mut self) -> Value {
        let line = self.0.line().expect("the connection closed");
        let (kind, text) = line.split_at(1);
        let number = || text.parse::<usize>().unwrap();
        match kind {
            "+" => json!(text),
            "-" => json!({ "error": text }),
            ":" => json!(text.parse::<i64>().unwrap()),
            "$" => json!(str::from_utf8(&self.0.bytes(number() + 2).unwrap()[..number()]).unwrap()),
            "*" => (0..number()).map(|_| self.reply()).collect(),
            "%" => (0..number())
                .map(|_| (self.reply().as_str().unwrap().to_owned(), self.reply()))
                .collect(),
            _ => panic!("not a reply: {line}"),
        }
    }

    #[track_caller]
    fn fails(&mut self, command: &str, start: &str) {
        assert_error(&self.call(command), start);
    }
}

#[track_caller]
fn assert_error(reply: &Value, start: &str) {
    assert!(reply["error"].as_str().is_some_and(|error| error.starts_with(start)), "{reply}");
}

fn encode(command: &str) -> String {
    let words = command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", words.clone().count(), words.collect::<String>())
}
