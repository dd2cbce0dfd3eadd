# pilotq as a lasting service on one machine. First run ./configure FOLDER; see docs/guides/lab-service.md.
name: pilotq

x-pilotq: &pilotq
  build:
    context: ..
    dockerfile: compose/Dockerfile
  init: true
  restart: unless-stopped
  user: ${OWNER:?run ./configure first}
  environment:
    HOME: /tmp
    PILOTQ_HOME: /tmp/pilotq
    PILOTQ_CONFIG: /etc/pilotq.toml
    PILOTQ_AMQP_URL: amqp://pilotq:${RABBITMQ_PASSWORD:?run ./configure first}@rabbitmq:5672/%2F
    PILOTQ_REDIS_URL: redis://:${REDIS_PASSWORD:?run ./configure first}@redis:6379/0
  configs:
    - {source: pilotq, target: /etc/pilotq.toml}
  volumes:
    # At the same path as on the host, so that a job's folder and its log have one name everywhere.
    - type: bind
      source: ${WORK:?run ./configure first}
      target: ${WORK:?run ./configure first}

x-checks: &checks
  interval: 15s
  timeout: 10s
  start_period: 90s

services:
  rabbitmq:
    image: rabbitmq:4.2
    command: [rabbitmq-server]
    hostname: rabbitmq # its data is tied to this name
    restart: unless-stopped
    configs:
      - {source: rabbitmq, target: /etc/rabbitmq/conf.d/20-pilotq.conf}
    volumes: [rabbitmq:/var/lib/rabbitmq]
    ports: ["127.0.0.1:5672:5672"]
    healthcheck:
      <<: *checks
      # It listens only once it has booted. rabbitmq-diagnostics would start an Erlang for every check.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]

  redis:
    image: redis:8
    command: [redis-server, /etc/redis.conf]
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run ./configure first}
    configs:
      - {source: redis, target: /etc/redis.conf}
    volumes: [redis:/data]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -qx PONG]

  scheduler:
    <<: *pilotq
    command: [pilotq, scheduler]
    depends_on:
      rabbitmq: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, python, /opt/health.py, scheduler]

  web:
    <<: *pilotq
    command: [pilotq, web, --host, 0.0.0.0, --port, "8790", --token-file, /run/secrets/web-token]
    secrets: [web-token]
    ports: ["127.0.0.1:8790:8790"]
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, python, /opt/health.py, web, "8790"]

  agent:
    <<: *pilotq
    command: [pilotq, agent, --site, lab, --cores, "${AGENT_CORES:?run ./configure first}"]
    shm_size: ${AGENT_SHM:-8g} # Docker's 64M is too little for MPI and for data loaders
    stop_grace_period: 40s # to stop its jobs and hand them back
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, python, /opt/health.py, agent]

configs:
  pilotq:
    content: |
      [sites.lab]
      lrm = "manual"
      cores_per_node = ${AGENT_CORES:?run ./configure first}
      workdir = "${WORK:?run ./configure first}/.pilotq"
      idle_timeout = "3650d"
  rabbitmq:
    content: |
      listeners.tcp.default = 0.0.0.0:5672
      default_user = pilotq
      default_pass = ${RABBITMQ_PASSWORD:?run ./configure first}
      max_message_size = 16777216
      log.connection.level = error
  redis:
    content: |
      bind 0.0.0.0
      port 6379
      requirepass ${REDIS_PASSWORD:?run ./configure first}
      dir /data
      appendonly yes
      appendfsync always
      save ""
      maxmemory-policy noeviction
      hash-max-listpack-value 1024

secrets:
  web-token:
    environment: WEB_TOKEN

volumes:
  rabbitmq:
  redis:
