name: email-export
team: email
image: example/email-export:3.6.5
replicas: 3
http:
  port: 8080
  timeout: 5
  retries: 2
resources:
  cpu: 1000m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [catalog-indexer, media-indexer]
