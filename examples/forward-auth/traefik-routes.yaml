# Traefik on port 8000, in front of a service on 3000, limited by Penstock on 8081:
#   traefik --entryPoints.web.address=127.0.0.1:8000 \
#           --providers.file.filename=examples/forward-auth/traefik-routes.yaml
http:
  routers:
    service:
      rule: PathPrefix(`/`)
      middlewares: [penstock]
      service: service

  middlewares:
    penstock:
      forwardAuth:
        address: http://127.0.0.1:8081/v1/auth
        trustForwardHeader: false
        maxResponseBodySize: 65536

  services:
    service:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
