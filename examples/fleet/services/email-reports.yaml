name: email-reports
team: email
image: example/email-reports:3.19.2
replicas: 1
http:
  port: 9000
  timeout: 15
  retries: 4
resources:
  cpu: 1000m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [shipping-scheduler, media-indexer]
