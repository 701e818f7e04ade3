# Debian or Ubuntu, with a C library no older than the builder's.
ARG BUILD_IMAGE=rust:1.94-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /garoa
COPY . .
RUN make build

FROM ${BASE_IMAGE}
# Bridges need the certificates, and health checks need curl.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/*
COPY --from=build /garoa/target/release/garoa /garoa/target/release/nats-server /usr/local/bin/
# A new volume takes its owner from where it is first mounted. /volumes is for deploy/compose/setup.
RUN install -d -o 65534 -g 65534 /var/lib/garoa && for name in keys admin cloud-1 cloud-2 cloud-3 fog bedside; \
    do install -d -o 65534 -g 65534 /volumes/$name; done
USER 65534:65534
ENTRYPOINT ["garoa"]
