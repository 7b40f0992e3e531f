# The image's own rules. Mount a folder with yours at /etc/penstock.
listen: { api: 0.0.0.0:8081, admin: 0.0.0.0:8082 }
api_token: ${PENSTOCK_API_TOKEN}
admin_token: ${PENSTOCK_ADMIN_TOKEN}

rules:
  - name: per-user
    key: user
    limit: 3/min
