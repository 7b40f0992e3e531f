//! `alerts` in the file.

use penstock_policy::Config;

use crate::rig::config;

fn file(alerts: &str) -> String {
    format!("rules: [{{ name: api, limit: 1/s }}]\nalerts: [{alerts}]")
}

#[test]
fn they_are_put_into_words_without_the_webhooks_secret() {
    let alert = "{ when: refusals, rule: apy, over: 1000/min, webhook: 'https://hook.test/hush' }";
    let config = config(&file(alert));
    assert_eq!(
        config.settings.alerts[0].to_string(),
        "Alert refusals fires when apy refuses more than 1000 requests in any minute. It goes to \
         the log and to hook.test."
    );
    assert_eq!(config.warnings(), ["alert `refusals`: there is no rule `apy`, so it cannot fire"]);
    assert!(!format!("{:?}", config.settings).contains("hush"));
}

#[test]
fn a_mistake_is_named() {
    let hook = |fields| format!("{{ when: store-down, webhook: {{ url: 'http://a', {fields} }} }}");
    for (alerts, cause) in [
        ("{ name: a }", "needs `when`"),
        ("{ when: refusal }", "did you mean `refusals`"),
        ("{ when: refusals }", "needs `over`"),
        ("{ when: refusals, over: 5/month }", "up to a day"),
        ("{ when: store-down, over: 1/s }", "takes no `over`"),
        ("{ when: store-down, rule: api }", "`rule` needs `when: refusals`"),
        ("{ when: store-down }, { when: store-down }", "two alerts are named"),
        ("{ when: store-down, webhook: hooks.test/a }", "expected a URL"),
        (&hook(r#"body: '{"text": "{{mesage}}"}'"#), "write alert, state, message"),
        (&hook(r#"body: '{"text": {{message}} }'"#), "must be JSON"),
        (&hook("body: { text: hello }"), "in single quotes"),
    ] {
        let error = Config::parse(&file(alerts), "rules.yaml").unwrap_err().to_string();
        assert!(error.contains(cause), "{alerts}: {error}");
    }
}
