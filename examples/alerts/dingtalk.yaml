# Alerts to a DingTalk group. Put the URL of its custom robot in DINGTALK_WEBHOOK.
# Secure the robot with the keyword Penstock, which begins every message, or by address.
# Requests are not signed.
rules:
  - { name: per-ip, key: ip, limit: 10/s }

alerts:
  - name: too-many-refusals
    when: refusals
    rule: per-ip
    over: 1000/min
    webhook: &dingtalk
      url: ${DINGTALK_WEBHOOK}
      body: '{"msgtype": "text", "text": {"content": "{{message}}"}}'
  - { when: store-down, webhook: *dingtalk }
  - { when: reload-failed, webhook: *dingtalk }
