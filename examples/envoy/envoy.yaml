# Envoy on port 8000, in front of a service on 3000, with Penstock as its rate limit service:
#   envoy -c examples/envoy/envoy.yaml
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ingress
                use_remote_address: true # so that a forged X-Forwarded-For is not believed
                normalize_path: true # Envoy chooses the route, so it must see through odd spellings
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      routes:
                        - match: { prefix: /login, case_sensitive: false }
                          route: { cluster: service }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [remote_address: {}]
                                - actions:
                                    - remote_address: {}
                                    - generic_key: { descriptor_key: action, descriptor_value: login }

                        - match: { prefix: /download, case_sensitive: false }
                          route: { cluster: service }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [remote_address: {}]
                                # Before: refuse if no bytes are left, and charge none.
                                - actions:
                                    - request_headers: { header_name: x-api-key, descriptor_key: downloader }
                                  hits_addend: { number: 0 }
                                # After: charge what the service sent, even past the limit.
                                - actions:
                                    - request_headers: { header_name: x-api-key, descriptor_key: downloader }
                                    - generic_key: { descriptor_key: penstock.charge, descriptor_value: after }
                                  hits_addend: { format: "%BYTES_SENT%" }
                                  apply_on_stream_done: true

                        - match: { prefix: / }
                          route: { cluster: service }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [remote_address: {}]
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      timeout: 0.25s # longer than store.timeout; Envoy's default is 20 ms
                      failure_mode_deny: false # true refuses everything while Penstock is down
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: penstock }
                          # initial_metadata: [{ key: authorization, value: "Bearer the-api-token" }]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
    - name: penstock
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      load_assignment:
        cluster_name: penstock
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8083 } } }
