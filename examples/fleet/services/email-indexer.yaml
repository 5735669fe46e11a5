name: email-indexer
team: email
image: example/email-indexer:3.9.3
replicas: 2
http:
  port: 9000
  timeout: 5
  retries: 4
resources:
  cpu: 250m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [shipping-export, media-gateway]
