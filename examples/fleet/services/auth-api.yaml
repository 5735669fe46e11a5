name: auth-api
team: auth
image: example/auth-api:3.18.0
replicas: 4
http:
  port: 8080
  timeout: 10
  retries: 0
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [catalog-cache, billing-events]
