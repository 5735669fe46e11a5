name: auth-export
team: auth
image: example/auth-export:3.3.8
replicas: 2
http:
  port: 9000
  timeout: 30
  retries: 0
resources:
  cpu: 250m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [media-worker, ledger-indexer]
