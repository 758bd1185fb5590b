# Dagster's settings for a deployment on several machines. Every process has DAGSTER_HOME set to a
# folder that holds this file.

storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2  # SQLAlchemy would look for psycopg 3, which is not installed.
      hostname: {env: POSTGRES_HOST}
      port: {env: POSTGRES_PORT}
      username: {env: POSTGRES_USER}
      password: {env: POSTGRES_PASSWORD}
      db_name: {env: POSTGRES_DB}

# A worker takes a whole run, so that a comparison's arms stay side by side.
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: {env: CELERY_BROKER_URL}
    backend: {env: CELERY_RESULT_BACKEND}

run_queue:
  dequeue_interval_seconds: 1
  max_concurrent_runs: 8  # Set this to the workers' slots together.

# Celery reports the task of a lost machine as running, so only a time limit frees its slot.
run_monitoring:
  enabled: true
  max_runtime_seconds: 180000  # 50 hours: a target's batch and then the judge's may take a day each.

# What a target prints may hold secrets, so it is not stored.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

telemetry: {enabled: false}
nux: {enabled: false}
