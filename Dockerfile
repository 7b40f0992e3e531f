FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path crates/penstock-cli --root /out

FROM debian:bookworm-slim
# The authorities are for https upstreams and rediss:// stores, and curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin penstock \
    && install -d -o penstock -g penstock -m 700 /var/lib/penstock
COPY --from=build /out/bin/penstock /usr/local/bin/
COPY deploy/docker/rules.yaml /etc/penstock/

USER 10001:10001
# The embedded store's folder is under the working directory.
WORKDIR /var/lib/penstock
VOLUME /var/lib/penstock
EXPOSE 8081 8082
ENTRYPOINT ["penstock"]
CMD ["serve", "/etc/penstock/rules.yaml"]
