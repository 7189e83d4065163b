# The demo, through Kafka and on to Grafana. In this directory:
#   ../install/create-secrets .env && docker compose up --build
name: streamrare

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [backend]

x-streamrare: &streamrare
  <<: *confined
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]

services:
  kafka:
    <<: *confined
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The feed is unbounded, so retention limits the topic to about a gigabyte.
      KAFKA_LOG_RETENTION_BYTES: "1000000000"
      KAFKA_LOG_SEGMENT_BYTES: "100000000"
    volumes: [kafka:/var/lib/kafka/data]

  topic:
    <<: *confined
    image: apache/kafka:4.1.0
    restart: on-failure
    entrypoint: [/opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092"]
    command: [--create, --if-not-exists, --topic, payments]
    depends_on: [kafka]

  feed:
    <<: *streamrare
    command: [demo, --feed, "kafka://kafka:9092/payments", --endless, --rate, "200"]
    depends_on: &topic-exists
      topic: {condition: service_completed_successfully}

  streamrare:
    <<: *streamrare
    command: [watch, "kafka://kafka:9092/payments", --config, /etc/streamrare.toml]
    environment:
      STREAMRARE_TOKEN: ${STREAMRARE_TOKEN:?run ../install/create-secrets .env}
      STREAMRARE_MASK_KEY: ${STREAMRARE_MASK_KEY:?run ../install/create-secrets .env}
    networks: [default, backend]
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./streamrare.toml:/etc/streamrare.toml:ro
      - state:/var/lib/streamrare
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz')"]
      start_period: 30s
    stop_grace_period: 1m
    depends_on: *topic-exists

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ../../services/alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    networks: [default, backend]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../../services/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../services/prometheus/streamrare.rules.yml:/etc/prometheus/streamrare.rules.yml:ro
      - ./targets.yml:/etc/prometheus/targets.yml:ro
      - ./alertmanagers.yml:/etc/prometheus/alertmanagers.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      # Access is anonymous and read-only, so there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamrare.json
    networks: [default]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../../services/grafana/streamrare.json:/etc/grafana/dashboards/streamrare.json:ro
      - ./grafana:/etc/grafana/provisioning:ro

networks:
  # Kafka and Alertmanager store event values without authentication, so the host has no route to them.
  backend:
    internal: true
    driver_opts: {com.docker.network.bridge.gateway_mode_ipv4: isolated}

volumes:
  kafka:
  state:
  alertmanager:
  prometheus:
