name: email-events
team: email
image: example/email-events:2.5.4
replicas: 8
http:
  port: 8080
  timeout: 0.5
  retries: 2
resources:
  cpu: 500m
  memory: 512Mi
health:
  path: /healthz
  interval: 30
depends_on: [email-cache, catalog-cache]
