# The rules that compose.yaml serves. A change to a rule applies when you save it.
listen: { api: 0.0.0.0:8081, admin: 0.0.0.0:8082 }
api_token: ${PENSTOCK_API_TOKEN}
admin_token: ${PENSTOCK_ADMIN_TOKEN}
store:
  url: ${PENSTOCK_REDIS_URL}

rules:
  - name: per-user
    key: user
    limit: 3/min
