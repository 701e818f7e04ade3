# A cloud, a fog and a device, with a ward's readings flowing up through them. docs/installing.md says more.
#   --profile cluster   makes the cloud three members
#   --profile traces    adds Jaeger
name: garoa

x-garoa: &garoa
  # `setup` builds it for all. A registry's image of that name would be a stranger's.
  image: garoa
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-setup: &setup
  <<: *garoa
  entrypoint: [sh, /etc/garoa/setup]
  network_mode: none
  volumes:
    - keys:/volumes/keys
    - admin:/volumes/admin
    - cloud-1:/volumes/cloud-1
    - cloud-2:/volumes/cloud-2
    - cloud-3:/volumes/cloud-3
    - fog:/volumes/fog
    - bedside:/volumes/bedside

x-checks: &checks
  interval: 5s
  timeout: 10s
  start_period: 90s

x-node: &node
  <<: *garoa
  command: [node, /var/lib/garoa/node.toml]
  environment:
    # Spans are dropped while there is no such host, so Jaeger can join at any time.
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT-http://traces.internal:4317}
  depends_on:
    setup: { condition: service_completed_successfully }
  healthcheck:
    <<: *checks
    test: [CMD, curl, -fsS, --noproxy, "*", --cacert, /var/lib/garoa/credentials/ca.pem, "https://127.0.0.1:7480/healthz"]
  restart: unless-stopped
  # A member hands its work over before it ends.
  stop_grace_period: 60s

x-member: &member
  <<: *node
  profiles: [cluster]
  # So that `cloud` names whichever members are running.
  networks:
    default: { aliases: [cloud] }

services:
  setup:
    <<: *setup
    build:
      context: .
      args: [BUILD_IMAGE, BASE_IMAGE]
    depends_on:
      setup-cluster: { condition: service_completed_successfully, required: false }

  cloud:
    <<: *node
    volumes: ["cloud-1:/var/lib/garoa"]
    networks:
      default: { aliases: [cloud-1] }
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:7400:7400", "127.0.0.1:7480:7480"]

  fog:
    <<: *node
    volumes: ["fog:/var/lib/garoa"]

  bedside:
    <<: *node
    volumes: ["bedside:/var/lib/garoa"]

  # It has an admin's credentials: `docker compose exec example garoa status`.
  example:
    <<: *garoa
    entrypoint: [sh, /etc/garoa/example]
    working_dir: /etc/garoa
    environment:
      GAROA_SERVER: https://cloud:7400
      GAROA_CREDENTIALS: /var/lib/garoa/admin
    volumes: ["admin:/var/lib/garoa:ro"]
    depends_on:
      cloud: { condition: service_healthy }
      fog: { condition: service_healthy }
      bedside: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, timeout, "8", garoa, tail, ward, alerts, --new, --count, "1"]
    restart: unless-stopped

  setup-cluster:
    <<: *setup
    profiles: [cluster]
    command: [cluster]

  cloud-2:
    <<: *member
    volumes: ["cloud-2:/var/lib/garoa"]

  cloud-3:
    <<: *member
    volumes: ["cloud-3:/var/lib/garoa"]

  traces:
    profiles: [traces]
    image: ${JAEGER_IMAGE:-jaegertracing/all-in-one:1.75.0}
    command: ["--collector.otlp.grpc.host-port=0.0.0.0:4317", "--memory.max-traces=20000"]
    networks:
      default: { aliases: [traces.internal] }
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:14269/"]
    restart: unless-stopped

volumes:
  keys:
  admin:
  cloud-1:
  cloud-2:
  cloud-3:
  fog:
  bedside:
