# A pool on one host: Redis and workers, and Kafka with workers of its own under `--profile kafka`.
# docs/containers.md lists the variables. In this folder:
#
#     echo "DOCKER_GID=$(stat -Lc %g /var/run/docker.sock)" >> .env
#     echo "REDIS_PASSWORD=$(openssl rand -hex 16)" >> .env
#     docker compose up --wait --scale worker=2
name: toolq

x-worker-environment: &worker-environment
  REDIS_URL: redis://:${REDIS_PASSWORD:?add it to .env, as the output of `openssl rand -hex 16`}@redis:6379/0
  DOCKER_TOOL_IMAGE: # passed on if it is set

# A worker's name comes from its host name, so set no `hostname` here.
x-worker: &worker
  image: ${TOOLQ_IMAGE:-toolq:latest}
  restart: always # `unless-stopped` would count a HUP as a stop
  stop_grace_period: 45s # above drain_seconds
  read_only: true
  tmpfs: [/tmp, /var/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  group_add:
    - ${DOCKER_GID:?add it to .env, as the output of `stat -Lc %g /var/run/docker.sock`}
  volumes:
    - ./config:/etc/toolq:ro
    - type: bind
      source: ${DOCKER_SOCKET:-/var/run/docker.sock}
      target: /var/run/docker.sock
      bind: {create_host_path: false}

services:
  redis:
    image: ${REDIS_IMAGE:-redis:8}
    restart: always
    command: [redis-server, --dir, /data, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:-}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: [redis:/data]
    healthcheck:
      test: redis-cli ping | grep PONG
      interval: 2s
      start_period: 5m

  worker:
    <<: *worker
    build:
      context: ..
      dockerfile: docker/worker/Dockerfile
      args: [BASE_IMAGE, BUILD_IMAGE]
    environment: *worker-environment
    depends_on: [redis] # for the order of stopping: a worker waits for its broker by itself

  kafka:
    profiles: [kafka]
    image: ${KAFKA_IMAGE:-apache/kafka:4.4.0}
    restart: always
    stop_grace_period: 30s
    environment:
      CLUSTER_ID: dG9vbHEtY29tcG9zZS0wMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A client is sent on to the advertised address, so the workers and the host need a listener each.
      KAFKA_LISTENERS: WORKERS://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: WORKERS://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: WORKERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: WORKERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      # toolq makes its topics, with the partitions and the message size that it needs.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: [kafka:/var/lib/kafka/data]

  kafka-worker:
    <<: *worker
    profiles: [kafka]
    environment:
      <<: *worker-environment
      TOOLQ_CONFIG: /etc/toolq/kafka.json
      KAFKA_URL: kafka://kafka:19092
    depends_on: [kafka, redis]

volumes:
  redis:
  kafka:
