name: search-scheduler
team: search
image: example/search-scheduler:3.2.6
replicas: 5
http:
  port: 8080
  timeout: 30
  retries: 4
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [ledger-worker, auth-gateway]
