# Rules for the descriptors that envoy.yaml sends:
#   penstock serve examples/envoy/rules.yaml
listen:
  grpc: 127.0.0.1:8083
  admin: 127.0.0.1:8082

rules:
  - name: per-ip
    match: { domain: edge, descriptor: remote_address }
    key: ip
    limit: 10/s
    burst: 20

  - name: login
    match: { domain: edge, descriptor: remote_address.action, action: login }
    key: ip
    limit: 3/min

  # Checked before each download, and charged its bytes afterwards.
  - name: download-bytes
    match: { domain: edge, descriptor: downloader }
    key: downloader
    limit: 1000000/min
