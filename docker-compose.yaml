# Airflow with Celery workers, for the DAGs in dags/. See docs/airflow.md.
#
#   make .env
#   docker compose up --build --scale worker=4

name: hflow

x-airflow: &airflow
  build: .
  user: "${AIRFLOW_UID:-50000}:0"
  restart: unless-stopped
  # All of it: keys of buckets and models, and Airflow's own settings. What is set below wins.
  env_file:
    - path: .env
      required: false # so that the message for a missing one is "run make .env"
  environment: &environment
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${AIRFLOW_PORT:-8080}
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run make .env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run make .env}
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis:6379/0
    AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/airflow
    AIRFLOW__CELERY__SYNC_PARALLELISM: "1"
    AIRFLOW__CELERY__WORKER_CONCURRENCY: ${WORKER_SLOTS:-2}
    AIRFLOW__CORE__DAGS_FOLDER: /opt/airflow/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run make .env}
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/config/passwords.json
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin # a name and a role; the password is generated
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/airflow
    AIRFLOW__LOGGING__BASE_LOG_FOLDER: /opt/airflow/logs
    # How long a lost worker's tasks wait before they are tried elsewhere.
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: ${WORKER_TIMEOUT_S:-60}
    # A finished task keeps its slot until its next heartbeat.
    AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL: "1"
    AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS: "15"
    OPENBLAS_NUM_THREADS: "1"
    # These may also come from your shell.
    HFLOW_SOURCES:
    HFLOW_WORKSPACE:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_ENDPOINT_URL:
    AWS_ALLOW_HTTP:
  volumes:
    - ./dags:/opt/airflow/dags:ro
    - ./steps:/opt/airflow/steps:ro
    - ./recordings:/opt/airflow/recordings:ro
    - ./workspace:/opt/airflow/workspace
    - config:/opt/airflow/config
    - logs:/opt/airflow/logs
  depends_on: &migrated
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-patience: &patience
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 60s

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
      POSTGRES_DB: airflow
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, airflow]
      interval: 5s

  redis:
    image: redis:7.2-bookworm
    restart: unless-stopped
    command: [redis-server, --port, "6379", --requirepass, "${REDIS_PASSWORD:?run make .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    healthcheck:
      <<: *patience
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s

  migrate:
    <<: *airflow
    command: [airflow, db, migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  api-server:
    <<: *airflow
    command: [airflow, api-server, --port, "8080"]
    ports:
      - 127.0.0.1:${AIRFLOW_PORT:-8080}:8080
    healthcheck:
      <<: *patience
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/api/v2/monitor/health"]
      interval: 10s

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

  worker:
    <<: *airflow
    command:
      - bash
      - -c
      - exec airflow celery worker --skip-serve-logs -H "celery@$$HOSTNAME" -q "${WORKER_QUEUES:-default}"
    environment:
      <<: *environment
      DUMB_INIT_SETSID: "0" # so that a stop lets the running tasks finish
    stop_grace_period: 5m
    depends_on:
      <<: *migrated
      api-server: { condition: service_healthy }
    healthcheck:
      <<: *patience
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping -t 10 -d "celery@$$HOSTNAME"

volumes:
  config:
  database:
  logs:
