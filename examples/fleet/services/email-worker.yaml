name: email-worker
team: email
image: example/email-worker:1.8.3
replicas: 4
http:
  port: 8080
  timeout: 30
  retries: 3
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [media-events, search-sync]
