FROM rust:1.94-bookworm AS build
WORKDIR /garoa
COPY . .
RUN make build

FROM debian:bookworm-slim
COPY --from=build /garoa/target/release/garoa /garoa/target/release/nats-server /usr/local/bin/
RUN install -d -o nobody /var/lib/garoa
USER nobody
ENTRYPOINT ["garoa"]
