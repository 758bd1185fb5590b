# The code location, served apart by `dagster code-server start`.
load_from:
  - grpc_server:
      location_name: upgrade_pipeline
      host: {env: CODE_SERVER_HOST}
      port: {env: CODE_SERVER_PORT}
