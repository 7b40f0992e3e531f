# API plans. On each API, an ordinary key gets 10 requests a minute, 500 an hour and 10,000 a day;
# a VIP key gets 100, 5,000 and 100,000.
#
#   penstock serve examples/plans.yaml
#
# Ask about a request, with no other service running:
#
#   curl -i localhost:8081/v1/check \
#     -d '{"attributes": {"path": "/api/search", "header.x-api-key": "demo-basic-1"}}'
#
# Or start your API on port 3000 and go through the gateway:
#
#   curl -i localhost:8080/api/search -H 'X-Api-Key: demo-basic-1'
#
# The eleventh request in a minute is refused. Move the key to `vip` below and save: it has 90 more.

upstream: http://127.0.0.1:3000

tiers:
  key: header.x-api-key
  members:
    basic: [demo-basic-1, demo-basic-2]
    vip: [demo-vip-1]
    internal: [demo-internal-1]

rules:
  - name: plans
    match: { path: [/api/search, "/api/orders/{id}", /api/*] }
    key: [header.x-api-key, route]
    algorithm: fixed-window
    time_zone: Asia/Shanghai
    limit: [10/min, 500/h, 10000/day]
    refusal:
      tips:
        en: Upgrade to VIP for ten times the quota.
        zh: 升级为 VIP 可获得十倍配额。
    tiers:
      vip:
        limit: [100/min, 5000/h, 100000/day]
        refusal: { tips: "" }
      internal:
        limit: unlimited

  # A key that is listed nowhere is in the tier `default`. Holding those to a limit for each
  # address means that inventing keys gains nothing.
  - name: unknown-keys
    match: { path: [/api/search, "/api/orders/{id}", /api/*], tier: default }
    key: [ip, route]
    algorithm: fixed-window
    time_zone: Asia/Shanghai
    limit: [10/min, 500/h, 10000/day]
