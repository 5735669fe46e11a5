name: email-cache
team: email
image: example/email-cache:4.5.0
replicas: 2
http:
  port: 9000
  timeout: 0
  retries: 3
resources:
  cpu: 500m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [catalog-scheduler, auth-indexer]
