load_from:
  - python_module:
      module_name: upgrade_pipeline.definitions
      location_name: upgrade_pipeline
