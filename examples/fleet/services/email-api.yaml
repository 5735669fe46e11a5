name: email-api
team: email
image: example/email-api:2.10.3
replicas: 3
http:
  port: 8443
  timeout: 30
  retries: 2
resources:
  cpu: 100m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [auth-worker, search-cache]
