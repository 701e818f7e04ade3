# Debian or Ubuntu, with a C library no older than the builder's.
ARG BUILD_IMAGE=rust:1.94-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /garoa
# Not deploy/compose, so that an edit there needs no compile.
COPY Cargo.lock Cargo.toml Makefile ./
COPY broker broker
COPY crates crates
COPY examples examples
COPY proto proto
COPY services services
COPY tests tests
RUN make build

FROM ${BASE_IMAGE}
# Bridges need the certificates, and health checks need curl.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/*
COPY --from=build /garoa/target/release/garoa /garoa/target/release/nats-server /usr/local/bin/
# A new volume takes its owner from where it is first mounted. /volumes is for deploy/compose/setup.
RUN install -d -o 65534 -g 65534 /var/lib/garoa && for name in keys admin cloud-1 cloud-2 cloud-3 fog bedside; \
    do install -d -o 65534 -g 65534 /volumes/$name; done
# Copied rather than mounted, since user 65534 cannot read a checkout that was made with a umask of 077.
COPY deploy/compose /etc/garoa
RUN chmod -R a+rX /etc/garoa
USER 65534:65534
ENTRYPOINT ["garoa"]
