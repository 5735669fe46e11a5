name: auth-worker
team: auth
image: example/auth-worker:4.17.4
replicas: 3
http:
  port: 8443
  timeout: "0"
  retries: 4
resources:
  cpu: 500m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [search-sync, email-worker]
