# Alerts to a Slack channel. Put the URL of its incoming webhook in SLACK_WEBHOOK.
rules:
  - { name: per-ip, key: ip, limit: 10/s }

alerts:
  - name: too-many-refusals
    when: refusals
    rule: per-ip
    over: 1000/min
    webhook: &slack
      url: ${SLACK_WEBHOOK}
      body: '{"text": "{{message}}"}'
  - { when: store-down, webhook: *slack }
  - { when: reload-failed, webhook: *slack }
