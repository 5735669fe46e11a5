version: 0.1
storage:
  filesystem: {}
