name: catalog-events
team: catalog
image: example/catalog-events:1.11.0
replicas: 6
http:
  port: 9000
  timeout: 60
  retries: 3
resources:
  cpu: 1000m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [email-export, media-scheduler]
