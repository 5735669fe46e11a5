name: email-sync
team: email
image: example/email-sync:2.15.4
replicas: 1
http:
  port: 8443
  timeout: 5
  retries: 0
resources:
  cpu: 100m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [shipping-indexer, media-cache]
